"""SIGKILL while PyTorch runs a tiny model: of the daemon, or of the runner alone."""

import itertools
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from reliability.jobs import ENDED, Job, remove, run_undisturbed
from support.daemon import ROOT, Connection, Daemon

MAKE_MODEL = """
import pathlib, sys
from support import tiny, tiny_tokenizers
tiny_tokenizers.save("llama", tiny.save("llama", pathlib.Path(sys.argv[1])))
"""


def await_checkpoint(daemon: Daemon, connection: Connection, job: int) -> bool:
    """False if the job ends first. Before its first checkpoint, a runner mostly imports PyTorch."""

    def marks() -> list[int]:
        found = (daemon.state / "journals").glob("*.runner/saved")
        try:
            return [mark.stat().st_mtime_ns for mark in found]
        except FileNotFoundError:
            return []

    before = marks()
    while marks() in (before, []):
        if connection.call("show", job=job)["state"] in ENDED:
            return False
        time.sleep(0.02)
    return True


def real_runner(folder: Path, python: str, count: int) -> str:
    model, output = folder / "model", folder / "outputs/output"
    output.parent.mkdir()
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    subprocess.run([python, "-c", MAKE_MODEL, model], env=environment, check=True)
    text = {"text": str(ROOT / "LICENSE"), "tokens": 2048, "context": 128}
    gate = {"codec": "kgroup", "max_kl": 10, "runtime": "reference"}
    jobs = [
        Job("calibrate", "calibrate", model, text),
        Job("gated", "compress", model, text | gate),
    ]
    settings = {"python": python, "checkpoint_seconds": 0, "evaluation_cache_mib": 0}
    run_undisturbed(jobs, jobs, folder, **settings)

    chance, of_daemon, of_runner, resumed = random.Random(1), 0, 0, 0
    with Daemon(folder, **settings) as daemon:
        for finished, job in enumerate(itertools.cycle(jobs)):
            if of_daemon + of_runner >= count and finished >= len(jobs):
                break
            with daemon.connect() as connection:
                number = connection.call("submit", **job.params(output))["job"]
            for _ in range(3):
                with daemon.connect() as connection:
                    if not await_checkpoint(daemon, connection, number):
                        break
                    time.sleep(chance.expovariate(1 / 0.05))
                    if not (runners := daemon.children()):
                        break
                    if chance.random() < 0.25:
                        os.kill(runners[0], signal.SIGKILL)
                        if error := connection.call("wait", job=number)["error"]:
                            assert "the runner was killed" in error["message"], error
                            assert not list(output.parent.iterdir())
                            connection.call("retry", job=number)
                            of_runner += 1
                        continue
                daemon.kill()
                daemon.start()
                of_daemon += 1
            with daemon.connect() as connection:
                connection.socket.settimeout(None)
                ended = connection.call("wait", job=number)
            assert ended["state"] == "done", ended
            job.assert_right(daemon, number, output)
            assert list(output.parent.iterdir()) == [output]
            resumed += any("went on from" in note for note in ended["summary"]["notes"])
            remove(output)
    return (
        f"{of_daemon} kills of the daemon and {of_runner} of the runner during {finished} jobs, of "
        f"which {resumed} ended from a checkpoint: no byte or figure different"
    )
