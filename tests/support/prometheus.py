"""Prometheus' text format, and its own checker."""

import re
import shutil
import subprocess

import pytest

from support.daemon import ROOT


def promtool(*arguments, text=None):
    program = shutil.which("promtool") or shutil.which("promtool", path=ROOT / "build-promtool")
    if not program:
        pytest.skip("NO PROMTOOL: `./dev test --all` fetches it")
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    """Each value by its name and labels as they are written, without `quantd_`."""
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    pairs = [re.fullmatch(r"quantd_(.+) (\S+)", line).groups() for line in lines]
    assert len(dict(pairs)) == len(pairs)
    return {series: float(value) for series, value in pairs}
