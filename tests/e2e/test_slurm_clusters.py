"""qctl slurm with --clusters. Real ones need slurmdbd and MySQL, so scripts stand in for Slurm."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.daemon import PATIENCE, eventually

# sbatch takes the last --clusters, and picks one of a list anew for each job.
COMMANDS = {
    "sbatch": """
        for word; do
            case $word in --clusters=*) list=${word#*=} ;; -M*) list=${word#-M} ;; esac
        done
        case $word in
        part) id=100 cluster=${list##*,} ;;
        *) id=101 cluster=${list%%,*} && [ ! -e refuse ] || exit 1 ;;
        esac
        echo "$id on $cluster" >>submitted
        echo "$id;$cluster"
    """,
    "squeue": 'echo "$@" >asked.new && mv asked.new asked && echo state=PENDING',
    "scancel": 'echo "$@" >cancelled',
}


@pytest.fixture
def start(daemon, model):
    for name, text in COMMANDS.items():
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)

    def started(option):
        return subprocess.Popen(
            daemon.command("slurm", "--tasks", 2, "--sbatch", option, "--", "verify", model, model),
            env=os.environ | {"PATH": f"{Path.cwd()}:{os.defpath}"},
            stderr=subprocess.PIPE,
            text=True,
        )

    return started


@pytest.mark.parametrize("option", ["--clusters=east,west", "-Mwest"])
def test_everything_goes_to_the_cluster_that_took_the_parts(start, option):
    process = start(option)
    eventually(lambda: Path("asked").exists() or process.poll() is not None, "squeue")
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=PATIENCE)[1]
    assert "101 to assemble them, on west;" in errors
    assert Path("submitted").read_text() == "100 on west\n101 on west\n"
    assert {"--clusters=west", "--jobs=101"} <= set(Path("asked").read_text().split())
    assert Path("cancelled").read_text() == "--clusters=west 101 100\n"


def test_the_parts_are_cancelled_there_if_the_last_step_is_refused(start):
    Path("refuse").touch()
    assert "sbatch did not take" in start("-Mwest").communicate(timeout=PATIENCE)[1]
    assert Path("cancelled").read_text() == "--clusters=west 100\n"
