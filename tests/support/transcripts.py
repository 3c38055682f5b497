"""The sessions that a page of the manual shows, and whether a real one matches."""

import math
import os
import pty
import re
import subprocess
import tty
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from support.daemon import ROOT

BLOCK = re.compile(
    r"(?:`(?P<file>[^`]+)`:\n\n)?```(?P<language>console|yaml)\n(?P<body>.*?)```", re.S
)
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?")
COLOUR = re.compile("\x1b\\[[\\d;]*m")
TIMING = re.compile(r" in (?:[\d.]+ s|\d+m \d+s)\b.*")


class Step(NamedTuple):
    command: str
    shown: str

    @property
    def status(self) -> int:
        return int(self.shown.startswith("FAIL"))


def section(page: str, heading: str) -> str:
    parts = re.split(r"^## ", (ROOT / page).read_text(), flags=re.M)
    return next(part for part in parts if part.startswith(heading + "\n"))


def steps_in(text: str) -> Iterator[Step]:
    """A YAML block that follows a file's name and a colon is saved under that name."""
    for block in BLOCK.finditer(text):
        if block["language"] == "yaml":
            yield Step(f"cat >{block['file']} <<'END'\n{block['body']}END", "")
        else:
            for typed in re.split(r"^\$ ", block["body"], flags=re.M)[1:]:
                yield Step(*typed.split("\n", 1))


def figures_agree(shown: str, printed: str) -> bool:
    """Counts are exact. A measure may be a third off, as runtimes round differently by CPU:
    the guide's 99% KL for Q8_0 is 0.022 with PyTorch on AVX-512, and 0.017 on AVX2."""
    if "." not in shown:
        return shown == printed
    values = (float(figure.replace(",", "")) for figure in (shown, printed))
    return math.isclose(*values, rel_tol=1 / 3)


def lines_agree(shown: str, printed: str) -> bool:
    """Times are free."""
    both = [TIMING.sub("", line) for line in (shown, printed)]
    words = [NUMBER.sub("#", line).split() for line in both]
    return words[0] == words[1] and all(map(figures_agree, *map(NUMBER.findall, both)))


def agrees(shown: list[str], printed: list[str]) -> bool:
    """A line of three dots stands for any number of lines."""
    if not shown:
        return not printed
    if shown[0].strip() == "...":
        return any(agrees(shown[1:], printed[skip:]) for skip in range(len(printed) + 1))
    return bool(printed) and lines_agree(shown[0], printed[0]) and agrees(shown[1:], printed[1:])


def run_on_terminal(command: list, **options: object) -> tuple[int, str]:
    """Standard error is no terminal, so that it has no progress bar. It is given last."""
    screen, terminal = pty.openpty()
    tty.setraw(terminal)
    printed = b""
    with subprocess.Popen(command, stdout=terminal, stderr=subprocess.PIPE, **options) as process:
        os.close(terminal)
        with suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(screen, 4096):
                printed += chunk
        os.close(screen)
        printed += process.stderr.read()
    return process.returncode, COLOUR.sub("", printed.decode())


def follow(step: Step, shell: list, **options: object) -> None:
    """`shell` is a command that takes the step's as its last word."""
    status, printed = run_on_terminal([*shell, step.command], **options)
    printed = printed.replace(os.getcwd(), "/models")
    report = f"$ {step.command}\n{printed}"
    assert status == step.status, report
    assert agrees(step.shown.splitlines(), printed.splitlines()), report
