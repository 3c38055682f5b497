"""The n-th allocation, read, write, sync, rename, open or stat fails, for each n in turn."""

import itertools
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from reliability.choice import choose_jobs
from reliability.jobs import Job, remove
from support import models
from support.daemon import BUILD, eventually
from support.faulty import FaultyDaemon
from support.mocking import mock_python

# With the error codes that each may end in.
KINDS = {
    "allocation": {"no_memory"},
    "database allocation": {"no_memory", "database_error"},
    "read": {"io_error", "database_error"},
    "write": {"io_error", "database_error"},
    "sync": {"io_error", "database_error"},
    "rename": {"io_error"},
    "full disk": {"no_space"},
    "open": {"io_error"},
    "stat": {"io_error"},
}


class Trial:
    """Each job replaces an older output, which must outlive any failure."""

    def __init__(self, daemon: FaultyDaemon, folder: Path, old: Job) -> None:
        self.daemon, self.old = daemon, old
        self.output, self.keys = folder / "outputs/output", itertools.count()
        self.output.parent.mkdir()

    def ask(self, method: str, **params: object) -> dict:
        """A fault may cost the connection, but never the daemon."""
        for _ in range(2):
            try:
                with self.daemon.connect() as connection:
                    connection.send(method, **params)
                    if reply := connection.reply():
                        return reply
            except (ConnectionResetError, BrokenPipeError):
                pass
        raise AssertionError(self.daemon.log.read_text()[-3000:])

    def insist(self, kind: str, method: str, /, **params: object) -> dict:
        reply = self.ask(method, **params)
        if "error" in reply:
            assert reply["error"]["data"]["code"] in KINDS[kind], reply
            reply = self.ask(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    def fires(self, job: Job, kind: str, nth: int) -> bool:
        remove(self.output)
        self.output = job.output_in(self.output.parent)
        job.prepare(self.output)
        if job.files:
            with self.daemon.connect() as connection:
                self.old.leave_at(connection, self.output)
        params = job.params(self.output, force=True) | {"key": str(next(self.keys))}
        with self.daemon.fault(kind, nth):
            reply = self.ask("submit", **params)
            if "result" in reply:
                self.insist(kind, "wait", job=reply["result"]["job"])
        # A full disk lasts, so it may refuse the job however often that is sent.
        assert "result" in reply or reply["error"]["data"]["code"] in KINDS[kind], reply
        ended = self.insist(kind, "wait", job=self.insist(kind, "submit", **params)["job"])
        if ended["state"] != "done":
            assert ended["error"]["code"] in KINDS[kind], ended["error"]
            assert list(self.output.parent.iterdir()) == [self.output] * bool(job.files)
            assert not job.files or models.digests(self.output) == self.old.files
            self.insist(kind, "retry", job=ended["job"])
            ended = self.insist(kind, "wait", job=ended["job"])
        assert ended["state"] == "done", ended
        job.assert_right(self.daemon, ended["job"], self.output)
        assert list(self.output.parent.iterdir()) == [self.output] * bool(job.files)
        return self.daemon.fired()


def sweep(jobs: list[Job], skip: dict[str, int], fires: Callable[[Job, str, int], bool]) -> str:
    """`skip` gives, by kind, the average number of values of n to each one that is tried."""
    chance, tried = random.Random(1), Counter()
    for job, kind in itertools.product(jobs, KINDS):
        nth, step = 0, skip.get(kind, 1)
        while True:
            nth += chance.randrange(1, 2 * step)
            try:
                if not fires(job, kind, nth):
                    break
            except AssertionError as error:
                raise AssertionError(f"{job.name}: {kind} {nth}: {error}") from error
            tried[kind] += 1
    counts = ", ".join(f"{count:,} ({kind})" for kind, count in tried.items())
    return f"no crash, leak, debris or wrong result in {len(jobs)} jobs, with {counts}"


def faults(folder: Path, names: list[str] | None, skip: dict[str, int], build: Path = BUILD) -> str:
    jobs, old = choose_jobs(folder, names, rows=8, layers=2)
    with FaultyDaemon(folder, build, parent=folder, python=mock_python(folder)) as daemon:
        found = sweep(jobs, skip, Trial(daemon, folder, old).fires)
        eventually(lambda: not list((daemon.state / "journals").iterdir()), "the journals to go")
    assert all(f"({kind})" in found for kind in KINDS), found
    return found
