"""Draws the chart of docs/performance.md from that page's own tables.

A column that compares quantd with a peer is headed "Speed ratio", "Time ratio", "Size ratio",
"Error ratio" or "KL ratio". Every figure in such a column must belong to one row of the chart."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from bench.plot import text

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
CHART = PAGE.with_name("ratios.svg")

# The peer, the label, and a pattern for "heading | column | the table's row".
Row = tuple[str, str, str]
SPEED_ROWS: list[Row] = [
    ("ZipNN", "lossless, compress", r"codecs in memory.*`lossless` \| compress"),
    ("ZipNN", "lossless, decompress", r"codecs in memory.*`lossless` \| decompress"),
    ("ZipNN", "lossless-fast, both ways", r"codecs in memory.*`lossless-fast`"),
    ("ZipNN", "file to file, both ways", r"file to file.*ZipNN"),
    ("ZipNN", "deltas, both ways", r"Speed of a delta"),
    ("ZipNN", "trellis, decompress", r"Trellis speed.*ZipNN"),
    ("ZipNN", "loading into PyTorch", r"Loading compressed.*ZipNN"),
    ("zstd", "file to file, both ways", r"file to file.*zstd"),
    ("llama.cpp", "making a q4_k_m GGUF", r"Making a GGUF"),
    ("llama.cpp", "making a set of GGUF files", r"Making a set"),
    (
        "llama.cpp",
        "encoding K, IQ4 and Q8_0 types",
        r"GGUF encoders \| Speed ratio \| (?!q[45]_\d)",
    ),
    ("llama.cpp", "encoding Q4_0 to Q5_1", r"GGUF encoders \| Speed ratio \| q[45]_\d"),
    ("llama.cpp", "encoding with importance", r"GGUF encoders \| Speed ratio, with"),
    ("llama.cpp", "calibrated Q4_K", r"Speed of error feedback"),
    ("llama.cpp", "trellis compress, beside Q4_K", r"Trellis speed.*ggml"),
    ("llama.cpp", "evaluate", r"Running a model.*llama-perplexity"),
    ("llama.cpp", "calibrate", r"Running a model.*llama-imatrix"),
    ("gguf package", "loading a GGUF", r"Loading compressed.*gguf package"),
    ("MLX", "encoding", r"Speed of encoding"),
    ("MLX", "matrix products", r"Matrix products.*MLX"),
    ("llm-compressor", "w4a16, nvfp4 and fp8", r"Time to calibrate"),
    ("torch.load", "loading a PyTorch file", r"Loading PyTorch"),
    ("peft", "merging an adapter", r"Merging adapters"),
    ("numpy", "verify", r"^Verify"),
    ("numpy", "matrix products", r"Matrix products.*numpy"),
    ("scipy", "HCT jobs, beside the DCT alone", r"^HCT"),
    ("a plain read", "loading a .qz", r"Loading compressed files \| Time"),
    ("cp and sync", "assembling parts", r"^Parts"),
]
QUALITY_ROWS: list[Row] = [
    ("ZipNN", "size, lossless", r"Size ratio, `lossless` "),
    ("ZipNN", "size, lossless-fast", r"Size ratio, `lossless-fast`"),
    ("ZipNN", "size, deltas", r"Size of a delta"),
    ("llama.cpp", "weight error, GGUF types", r"GGUF encoders \| Error ratio, (Gaussian|real)"),
    ("llama.cpp", "worst error with real importance", r"GGUF encoders \| Error ratio, on"),
    ("llama.cpp", "KL, GGUF mixes", r"GGUF divergence"),
    ("llama.cpp", "KL, calibrated GGUF mixes", r"calibrated files.*\| `i?q\d\w+` \| llama"),
    ("llama.cpp", "KL, calibrated gguf --size", r"calibrated files.*`gguf --size`"),
    ("llama.cpp", "KL, trellis at the same size", r"Trellis divergence.*llama"),
    ("llama.cpp", "disk, evaluate and calibrate", r"Running a model \| Size"),
    ("MLX", "weight error", r"Error of the weights.*`mlx`"),
    ("MLX", "KL, calibrated mlx", r"calibrated files.*MLX"),
    ("MLX", "KL, trellis at the same size", r"Trellis divergence.*MLX"),
    ("compressed-tensors", "weight error", r"Error of the weights.*`kgroup`"),
    ("llm-compressor", "KL, w4a16, nvfp4 and fp8", r"calibrated files.*llm-compressor"),
]

WIDTH, LEFT, RIGHT, ROW_HEIGHT = 880, 385, 755, 20
INK, FAINT, BETTER, WORSE = "#1f2328", "#59636e", "#0b62c4", "#c2570c"


@dataclass(frozen=True)
class Panel:
    title: str
    rows: list[Row]
    # The axis runs from the worst ratio on the left to the best on the right.
    worst: float
    best: float
    ticks: tuple[float, ...]
    words: tuple[str, str]

    def x_of(self, ratio: float) -> float:
        share = math.log(ratio / self.worst) / math.log(self.best / self.worst)
        if not 0 <= share <= 1:
            raise ValueError(f"{ratio} is off the axis of {self.title!r}")
        return round(LEFT + share * (RIGHT - LEFT), 1)


PANELS = (
    Panel(
        title="Speed: quantd's divided by the peer's",
        rows=SPEED_ROWS,
        worst=0.25,
        best=50,
        ticks=(0.5, 1, 2, 5, 10, 20, 50),
        words=("slower", "faster"),
    ),
    Panel(
        title="Size, error and KL divergence: quantd's divided by the peer's",
        rows=QUALITY_ROWS,
        worst=4,
        best=0.02,
        ticks=(2, 1, 0.5, 0.2, 0.1, 0.05, 0.02),
        words=("worse", "better"),
    ),
)


def ratios_in(page: str) -> Iterator[tuple[str, float]]:
    """Each ratio to a peer, with its place. A ratio of times becomes one of speeds."""
    heading = ""
    for block in page.split("\n\n"):
        if block.startswith("#"):
            heading = block.lstrip("# ")
        if not block.startswith("|"):
            continue
        header, _, *lines = block.splitlines()
        for line in lines:
            for column, cell in zip(header.split("|"), line.split("|"), strict=True):
                kind = re.match(r" (Speed|Time|Size|Error|KL) ratio", column)
                if kind and cell.strip():
                    ratio = float(cell.split()[-1])
                    yield f"{heading} |{column}{line}", 1 / ratio if kind[1] == "Time" else ratio


def ratios_by_row(page: str) -> dict[Row, list[float]]:
    found: dict[Row, list[float]] = {row: [] for panel in PANELS for row in panel.rows}
    for place, ratio in ratios_in(page):
        rows = [row for row in found if re.search(row[2], place)]
        if len(rows) != 1:
            raise ValueError(f"{len(rows)} rows of the chart claim this ratio: {place}")
        found[rows[0]].append(ratio)
    if empty := [row for row, ratios in found.items() if not ratios]:
        raise ValueError(f"the page has no ratio for {empty}")
    return found


def rounded(ratio: float) -> str:
    """With enough digits that a near tie does not read as 1."""
    digits = 4 if abs(ratio - 1) < 0.0005 else 3 if abs(ratio - 1) < 0.01 else 2
    return f"{round(ratio, digits):g}"


def draw_row(panel: Panel, y: int, label: str, ratios: list[float]) -> list[str]:
    ratios = sorted(ratios, key=panel.x_of)
    span = " to ".join(dict.fromkeys([rounded(ratios[0]), rounded(ratios[-1])]))
    parts = [
        text(160, y + 4, escape(label)),
        text(WIDTH - 16, y + 4, span, 'text-anchor="end"'),
        f'<path d="M{panel.x_of(ratios[0])} {y}H{panel.x_of(ratios[-1])}" stroke="#afb8c1"/>',
    ]
    # From the best to the worst, so that no dot hides one that is less flattering.
    for ratio in reversed(ratios):
        is_worse = (ratio - 1) * (panel.worst - 1) > 0
        colour = WORSE if is_worse else BETTER
        parts.append(f'<circle cx="{panel.x_of(ratio)}" cy="{y}" r="3.5" fill="{colour}"/>')
    return parts


def draw_panel(panel: Panel, top: int, ratios: dict[Row, list[float]]) -> tuple[list[str], int]:
    """Gives the panel's elements, and where it ends."""
    first = top + 34
    bottom = first + ROW_HEIGHT * len(panel.rows)
    even = panel.x_of(1)
    parts = [
        text(16, top, panel.title, 'font-size="15" font-weight="bold"'),
        text(16, first - 8, "Peer", f'fill="{FAINT}"'),
        text(even - 8, first - 8, f"← {panel.words[0]}", f'text-anchor="end" fill="{WORSE}"'),
        text(even + 8, first - 8, f"{panel.words[1]} →", f'fill="{BETTER}"'),
    ]
    for tick in panel.ticks:
        x = panel.x_of(tick)
        parts.append(
            f'<path d="M{x} {first}V{bottom}" stroke="{INK if tick == 1 else "#e2e2e2"}"/>'
        )
        parts.append(text(x, bottom + 16, tick, f'text-anchor="middle" fill="{FAINT}"'))
    last_peer = ""
    for number, row in enumerate(panel.rows):
        peer, label, _ = row
        y = first + ROW_HEIGHT * number
        if peer != last_peer:
            parts.append(f'<path d="M16 {y}H{WIDTH - 16}" stroke="#e2e2e2"/>')
            parts.append(text(16, y + 14, escape(peer)))
        last_peer = peer
        parts += draw_row(panel, y + ROW_HEIGHT // 2, label, ratios[row])
    return parts, bottom + 16


def chart(page: str) -> str:
    ratios = ratios_by_row(page)
    parts: list[str] = []
    bottom = -12
    for panel in PANELS:
        elements, bottom = draw_panel(panel, bottom + 40, ratios)
        parts += elements
    height = bottom + 14
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"',
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">',
        # With a background of its own, the chart reads the same on a dark page.
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="white"/>',
    ]
    return "\n".join([*opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(PAGE.read_text()))
