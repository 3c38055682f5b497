"""Runs the trials named, or all of them, at full size. One that finds a fault raises."""

import os
import sys
import tempfile
from pathlib import Path

from reliability.choice import IN_PARTS, WITH_INPUTS
from reliability.faults import faults
from reliability.kills import kills
from reliability.load import large_database, load
from reliability.parts import part_faults, part_kills, part_power
from reliability.power import power
from reliability.real_runner import real_runner
from support.daemon import ROOT

SANITIZED = ROOT / "build-address"
SAMPLED = {"database allocation": 400, "open": 4, "stat": 8}
TORCH_PYTHON = os.environ.get("QUANTD_PYTHON", ROOT / ".venv-torch/bin/python")

# Each with where its files go. Timings and the large database want a real disk.
TRIALS = {
    "kills": ("/dev/shm", lambda folder: kills(folder, None, 1000)),
    "faults": (
        "/dev/shm",
        lambda folder: faults(folder, None, {"database allocation": 100}, SANITIZED),
    ),
    "input-faults": (
        "/dev/shm",
        lambda folder: faults(folder, WITH_INPUTS, SAMPLED, SANITIZED),
    ),
    "database-faults": ("/dev/shm", lambda folder: faults(folder, ["lossless"], {}, SANITIZED)),
    "power": ("/dev/shm", lambda folder: power(folder, None, mixes=2)),
    "part-kills": ("/dev/shm", lambda folder: part_kills(folder, IN_PARTS, 500)),
    "part-faults": ("/dev/shm", lambda folder: part_faults(folder, IN_PARTS, {}, SANITIZED)),
    "part-power": ("/dev/shm", lambda folder: part_power(folder, IN_PARTS, mixes=2)),
    "real-runner": ("/dev/shm", lambda folder: real_runner(folder, str(TORCH_PYTHON), 20)),
    "load": ("/var/tmp", lambda folder: load(folder, 200, 10_000)),
    "large-jobs": ("/var/tmp", lambda folder: large_database(folder, 100, 100_000)),
    "many-jobs": ("/var/tmp", lambda folder: large_database(folder, 10_000, 1000)),
}

if unknown := set(sys.argv[1:]) - set(TRIALS):
    sys.exit(f"no trial {', '.join(unknown)}; choose from: {' '.join(TRIALS)}")
for name in sys.argv[1:] or TRIALS:
    place, trial = TRIALS[name]
    with tempfile.TemporaryDirectory(dir=place) as temporary:
        print(f"{name}: {trial(Path(temporary))}", flush=True)
