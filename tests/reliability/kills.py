"""SIGKILL, and now and then SIGTERM, at random moments."""

import itertools
import random
import time
from pathlib import Path

from reliability.choice import choose_jobs
from reliability.jobs import ENDED, remove
from support.daemon import Daemon
from support.mocking import mock_python


def kills(folder: Path, names: list[str] | None, count: int) -> str:
    """It goes on past `count` until each job has been submitted."""
    chosen, _ = choose_jobs(folder, names, rows=1100, layers=8)
    jobs, chance = itertools.cycle(chosen), random.Random(1)
    outputs = folder / "outputs"
    outputs.mkdir()
    open_jobs, submitted, killed, resumed, stopped = {}, 0, 0, 0, 0
    with Daemon(folder, checkpoint_seconds=0, python=mock_python(folder)) as daemon:
        while (goes_on := killed < count or submitted < len(chosen)) or open_jobs:
            with daemon.connect() as connection:
                for number, (job, output) in list(open_jobs.items()):
                    found = connection.call("show" if goes_on else "wait", job=number)
                    if found["state"] in ENDED:
                        assert found["state"] == "done", found
                        job.assert_right(daemon, number, output)
                        resumed += found["summary"]["resumed_bytes"] > 0
                        remove(open_jobs.pop(number)[1])
                while len(open_jobs) < 2 and goes_on:
                    job, submitted = next(jobs), submitted + 1
                    output = job.output_in(outputs, str(submitted))
                    job.prepare(output)
                    open_jobs[connection.call("submit", **job.params(output))["job"]] = job, output
                if not goes_on:
                    continue
                # Mostly in the middle of the work, but with enough calm for any job to end.
                time.sleep(chance.expovariate(1 / chance.choice((0.01, 0.03, 0.1))))
                status = connection.call("status")
            if not status["running"]:
                continue
            if chance.random() < 0.1:
                daemon.stop()
                stopped += 1
            else:
                daemon.kill()
                killed += 1
            daemon.start()
        assert daemon.sql("SELECT count(*) FROM jobs WHERE state = 'done'") == [(submitted,)]
        assert resumed and not list(outputs.iterdir())
    return (
        f"{killed} kills and {stopped} stops during {submitted} jobs, of which {resumed} ended "
        "from a checkpoint: none lost, and no byte or result different"
    )
