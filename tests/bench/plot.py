"""The README's plot, as SVG."""

import math

# By label: bits per weight, and divergence. Only labels that are text are drawn.
Curve = dict[object, tuple[float, float]]
COLOURS = ("#0b62c4", "#c2570c", "#6b6b6b")


def x_of(bits: float) -> float:
    return round(70 + (bits - 2.75) * 125, 1)


def y_of(divergence: float) -> float:
    return round(50 + (0.2 - math.log10(divergence)) * 98, 1)


def text(x: float, y: float, words: object, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{words}</text>'


def divergence_by_size(model: str, curves: dict[str, Curve]) -> str:
    middle, grid = 'text-anchor="middle"', 'stroke="#e2e2e2"'
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="660" height="415"',
        'font-family="sans-serif" font-size="13">',
        '<rect width="660" height="415" fill="white"/>',
        text(70, 28, f"KL divergence from {model}, in nats (lower is better)", 'font-size="15"'),
        text(355, 405, "bits per weight", middle),
    ]
    for level in (1, 0.1, 0.01, 0.001):
        parts.append(f'<path d="M70 {y_of(level)}H640" {grid}/>')
        parts.append(text(62, y_of(level) + 4, level, 'text-anchor="end"'))
    for bits in range(3, 8):
        parts.append(f'<path d="M{x_of(bits)} 45V{y_of(0.001)}" {grid}/>')
        parts.append(text(x_of(bits), 383, bits, middle))
    for row, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS, strict=False)):
        places = {label: (x_of(x), y_of(y)) for label, (x, y) in curve.items()}
        line = " ".join(f"{x},{y}" for x, y in sorted(places.values()))
        parts.append(f'<g fill="{colour}">')
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(110, 300 + 20 * row, f"&#9679; {name}", 'font-weight="bold"'))
        for label, (x, y) in places.items():
            parts.append(f'<circle cx="{x}" cy="{y}" r="4"/>')
            if isinstance(label, str):
                parts.append(text(x + 7, y - 7, label) if row == 1 else text(x - 36, y + 16, label))
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])
