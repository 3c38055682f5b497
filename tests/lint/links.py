"""Checks that each relative link in README.md and docs/ leads to a file, and to its heading."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).resolve().parents[2]
CODE_BLOCK = re.compile(r"^ *(`{3,}).*?^ *\1", re.M | re.S)
CODE_SPAN = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#{1,6} +(.*)", re.M)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def prose_of(page: Path) -> str:
    """Code blocks become empty lines, so that the other lines keep their numbers."""
    return CODE_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), page.read_text())


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them: a repeated heading gets -1, then -2."""
    counts = Counter(
        re.sub(r"[^\w -]", "", LINK.sub("", heading).strip().lower()).replace(" ", "-")
        for heading in HEADING.findall(prose_of(page))
    )
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def fault_of(page: Path, link: str) -> str | None:
    url = urlsplit(link)
    if url.scheme:
        return None
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return "there is no such file"
    if url.fragment and target.suffix == ".md" and url.fragment not in anchors_of(target):
        return "that page has no such heading"
    return None


def faults(root: Path) -> Iterator[str]:
    for page in [root / "README.md", *sorted(root.glob("docs/**/*.md"))]:
        for number, line in enumerate(prose_of(page).splitlines(), 1):
            for link in LINK.findall(CODE_SPAN.sub("", line)):
                if fault := fault_of(page, link):
                    yield f"{page.relative_to(root)}:{number}: {link}: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(ROOT)) or None)
