"""SIGKILL, and now and then SIGTERM, at random moments."""

import itertools
import random
import time
from pathlib import Path

from reliability.jobs import ENDED, make_jobs, remove
from support.daemon import Daemon


def kills(folder: Path, count: int) -> str:
    jobs, chance = itertools.cycle(make_jobs(folder, rows=1100, layers=8)), random.Random(1)
    outputs = folder / "outputs"
    outputs.mkdir()
    open_jobs, submitted, killed, resumed, slowest = {}, 0, 0, 0, 0.0
    with Daemon(folder, checkpoint_seconds=0) as daemon:
        while open_jobs or killed < count:
            with daemon.connect() as connection:
                for number, (job, output) in list(open_jobs.items()):
                    found = connection.call("show" if killed < count else "wait", job=number)
                    if found["state"] in ENDED:
                        assert found["state"] == "done", found
                        job.assert_right(daemon, number, output)
                        resumed += found["summary"]["resumed_bytes"] > 0
                        remove(open_jobs.pop(number)[1])
                while len(open_jobs) < 2 and killed < count:
                    job, submitted = next(jobs), submitted + 1
                    output = outputs / str(submitted)
                    open_jobs[connection.call("submit", **job.params(output))["job"]] = job, output
                if killed == count:
                    continue
                # Mostly in the middle of the work, but with enough calm for any job to end.
                time.sleep(chance.expovariate(1 / chance.choice((0.01, 0.03, 0.1))))
                status = connection.call("status")
            if not status["running"]:
                continue
            if chance.random() < 0.1:
                start = time.monotonic()
                daemon.stop()
                slowest = max(slowest, time.monotonic() - start)
            else:
                daemon.kill()
                killed += 1
            daemon.start()
        assert daemon.sql("SELECT count(*) FROM jobs WHERE state = 'done'") == [(submitted,)]
        assert resumed and not list(outputs.iterdir())
    return (
        f"{killed} kills during {submitted} jobs, of which {resumed} ended from a checkpoint: none "
        f"lost, and no byte or result different; the slowest SIGTERM took {slowest:.2f} s"
    )
