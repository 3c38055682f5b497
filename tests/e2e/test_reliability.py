"""Short, seeded runs of the trials in tests/reliability."""

import tempfile
from pathlib import Path

import pytest

from reliability.choice import CALIBRATED, DELTAS, IN_PARTS, RUNNERS
from reliability.faults import faults
from reliability.kills import kills
from reliability.load import large_database, load
from reliability.parts import part_faults, part_kills, part_power
from reliability.power import power

SPARSE = {"allocation": 60, "database allocation": 1500, "open": 40, "stat": 80}
SPARSE |= {"read": 20, "write": 10, "sync": 4, "full disk": 3}


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield Path(name)


@pytest.mark.heavy
@pytest.mark.extended
def test_kills(folder):
    assert int(kills(folder, None, 60).split()[0]) >= 60


def test_faults(folder):
    skip = {"allocation": 12, "database allocation": 250, "read": 6, "write": 4, "full disk": 3}
    skip |= {"open": 16, "stat": 16}
    assert "no crash" in faults(folder, ["lossless", "replanned", "from-hct", "diagnose"], skip)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "names", [DELTAS, CALIBRATED, RUNNERS, IN_PARTS[:2]], ids=lambda names: names[0]
)
def test_faults_with_a_base_a_calibration_a_runner_or_parts(folder, names):
    assert "no crash" in faults(folder, names, SPARSE)


@pytest.mark.heavy
@pytest.mark.extended
def test_power_cuts(folder):
    names = ["lossless", "one-file", "replanned", "lossy-delta", "calibrated", "gated"]
    assert "in 6 jobs" in power(folder, names, mixes=1)


@pytest.mark.heavy
def test_kills_of_parts(folder):
    assert "no byte or result was different" in part_kills(folder, IN_PARTS[:2], 10)


def test_faults_in_a_part(folder):
    assert "(full disk)" in part_faults(folder, ["replanned-assembled"], SPARSE)


@pytest.mark.heavy
def test_power_cuts_in_parts(folder):
    assert "each assembled right" in part_power(folder, ["replanned-assembled"], mixes=0)


def test_load(folder):
    assert "108 jobs: none lost" in load(folder, 30, 100)


def test_a_large_database(folder):
    assert "20,000 rows" in large_database(folder, 10, 2000)
