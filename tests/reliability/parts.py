"""Kills, faults and power cuts in the process that runs a part.

A part that has said it is done is never run again, as no scheduler would. Any other is run again
with the same command. Then the parts must assemble to the output of the job run whole.
"""

import json
import random
import shutil
import signal
import struct
import time
from pathlib import Path

from reliability.assembly import PARTS, Assembly, finish
from reliability.choice import choose_jobs
from reliability.faults import KINDS, sweep
from reliability.jobs import remove, run
from reliability.power import Recorder, cuts
from support.daemon import BUILD, Daemon
from support.faulty import FAULTS


def assert_assembles(daemon: Daemon, job: Assembly, output: Path) -> None:
    with daemon.connect() as connection:
        ended = run(connection, job.params(output))
    assert ended["state"] == "done", (job.name, ended["error"])
    job.assert_right(daemon, ended["job"], output)
    remove(output)


def part_kills(folder: Path, names: list[str], count: int) -> str:
    jobs, _ = choose_jobs(folder, names, rows=1100, layers=8)
    chance, output = random.Random(1), folder / "output"
    killed = assembled = resumed = 0
    with Daemon(folder) as daemon:
        while killed < count or assembled < len(jobs):
            job = jobs[assembled % len(jobs)]
            remove(job.parts)
            waiting, calm = list(range(1, PARTS + 1)), 0.004
            while waiting:
                processes = {number: job.start_part(number, output) for number in waiting}
                time.sleep(chance.expovariate(1 / calm))
                calm *= 1.5  # so that a part ends on a machine of any speed
                for number, process in processes.items():
                    process.kill()
                    status, printed = finish(process)
                    assert status in (0, -signal.SIGKILL) and '"error"' not in printed, printed
                    if '"result"' in printed:
                        waiting.remove(number)
                        resumed += '"resumed_bytes":0' not in printed
                    else:
                        killed += (job.parts / output.name / f"part-{number}.lock").exists()
            assert_assembles(daemon, job, output)
            assembled += 1
    return (
        f"{killed} kills of parts that had begun, in {assembled} jobs; {resumed} parts ended from "
        "a checkpoint, and no byte or result was different"
    )


def part_faults(folder: Path, names: list[str], skip: dict[str, int], build: Path = BUILD) -> str:
    """They hit the last part, which finds the NaN of a job that has one, and redoes the others."""
    jobs, _ = choose_jobs(folder, names, rows=8, layers=2)
    output, control = folder / "output", folder / "control"
    program = build / "tests/quantd-faulty"

    def fires(job: Assembly, kind: str, nth: int) -> bool:
        earlier = folder / f"{job.name}.earlier"
        remove(job.parts)
        if earlier.exists():
            shutil.copytree(earlier, job.parts)
        else:
            for number in range(1, PARTS):
                job.run_part(number, output)
            shutil.copytree(job.parts, earlier)
        control.write_bytes(struct.pack("qqq", 1 + FAULTS.index(kind), nth, 0))
        status, printed = finish(job.start_part(PARTS, output, program, QUANTD_FAULTS=control))
        # One that fails before it has read its request says why in a line of text.
        last = printed.splitlines()[-1]
        assert status in (0, 2), (status, printed)
        reply = {} if status else json.loads(last)
        if "error" in reply:
            assert reply["error"]["data"]["code"] in KINDS[kind], reply
        if "result" not in reply:
            job.run_part(PARTS, output)
        assert_assembles(daemon, job, output)
        return bool(control.read_bytes()[16])

    with Daemon(folder) as daemon:
        return sweep(jobs, skip, fires)


def part_power(folder: Path, names: list[str], mixes: int) -> str:
    jobs, _ = choose_jobs(folder, names, rows=600, layers=3)
    chance, count = random.Random(1), 0
    root, output, address = folder / "disk", folder / "output", folder / "syncs.sock"
    with Daemon(folder) as daemon:
        for job in jobs:
            remove(root)
            root.mkdir()
            job.parts = root
            recorder = Recorder(root, address)
            for number in range(1, PARTS + 1):
                job.run_part(number, output, BUILD / "tests/quantd-faulty", QUANTD_SYNCS=address)
                recorder.promises = number
            recorder.close()
            for done in cuts(recorder, mixes, chance):
                count += 1
                for number in range(done + 1, PARTS + 1):
                    job.run_part(number, output)
                assert_assembles(daemon, job, output)
    return f"{count:,} cuts in the parts of {len(jobs)} jobs: each assembled right"
