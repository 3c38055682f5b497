"""Power cuts. A job runs once, and at each of its syncs the files are recorded both as they stand
and as they were last synced. Then a daemon is started on each state that a cut could have left."""

import os
import random
import socket
import socketserver
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from reliability.choice import choose_jobs
from reliability.jobs import Job, remove
from support import models
from support.daemon import BUILD, Daemon
from support.mocking import mock_python

# By inode: a file's bytes, or a directory's entries, each with its inode and whether it is one too.
Disk = dict[int, bytes | dict[str, tuple[int, bool]]]


class Recorder:
    def __init__(self, root: Path, address: Path) -> None:
        self.root, self.pinned = root, {}
        self.synced: Disk = self.as_it_stands()
        self.steps: list[tuple[Disk, Disk, int]] = []
        self.promises = 0  # how many jobs were accepted, or parts reported as done
        self.lock = threading.Lock()
        remove(address)
        self.server = socketserver.ThreadingUnixStreamServer(str(address), self.serve)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def record(self, path: Path, disk: Disk) -> tuple[int, bool]:
        descriptor = os.open(path, os.O_RDONLY)
        status = os.fstat(descriptor)
        inode, is_directory = status.st_ino, stat.S_ISDIR(status.st_mode)
        # Held open, so that its number is not used again.
        if self.pinned.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        if not is_directory:
            disk[inode] = os.pread(self.pinned[inode], status.st_size, 0)
            return inode, False
        disk[inode] = {}
        for name in os.listdir(self.pinned[inode]):
            try:
                # A runner's links are made anew for each run.
                if not name.endswith("-shm") and not (path / name).is_symlink():
                    disk[inode][name] = self.record(path / name, disk)
            except FileNotFoundError:
                continue
        return inode, True

    def as_it_stands(self) -> Disk:
        disk: Disk = {}
        self.top = self.record(self.root, disk)[0]
        return disk

    def step(self, syncing: Path | None) -> None:
        promises, now = self.promises, self.as_it_stands()
        self.steps.append((dict(self.synced), now, promises))
        if syncing:
            inode = syncing.stat().st_ino
            self.synced[inode] = now[inode]

    def serve(self, connection: socket.socket, *_: object) -> None:
        with connection.makefile() as paths:
            for path in paths:
                with self.lock:
                    self.step(Path(path.rstrip("\n")))
                connection.send(b".")

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
        self.step(None)
        for descriptor in self.pinned.values():
            os.close(descriptor)


def restore(path: Path, inode: int, pick: Callable[[int, bool], bytes | dict]) -> None:
    for name, (entry, is_directory) in pick(inode, True).items():
        if is_directory:
            (path / name).mkdir()
            restore(path / name, entry, pick)
        else:
            (path / name).write_bytes(pick(entry, False))


def cuts(recorder: Recorder, mixes: int, chance: random.Random) -> Iterator[int]:
    """Puts each state that a cut could leave in place, and gives the promises made by then."""
    # What survives without a sync: nothing, only names, or a random part of each.
    fates = [lambda _: False, lambda is_directory: is_directory]
    fates += [lambda _: chance.random() < 0.5] * mixes
    for synced, now, promises in recorder.steps:
        for survives in fates:

            def pick(
                inode: int,
                is_directory: bool,
                disks: tuple = (synced, now),
                survives: Callable = survives,
            ) -> bytes | dict:
                disk = disks[survives(is_directory) and inode in disks[1]]
                return disk.get(inode, {} if is_directory else b"")

            remove(recorder.root)
            recorder.root.mkdir()
            restore(recorder.root, recorder.top, pick)
            yield promises


def cut_and_restart(job: Job, old: Job, root: Path, mixes: int, chance: random.Random) -> int:
    output, address = job.output_in(root / "outputs"), root.parent / "syncs.sock"
    settings = {"flags": ("--state-dir", root / "state"), "python": mock_python(root.parent)}
    remove(root)
    output.parent.mkdir(parents=True)
    job.prepare(output)
    with Daemon(**settings) as daemon, daemon.connect() as connection:
        old.leave_at(connection, output)
    recorder = Recorder(root, address)
    faulty = {"program": BUILD / "tests/quantd-faulty", "environment": {"QUANTD_SYNCS": address}}
    with (
        Daemon(checkpoint_seconds=0, **settings, **faulty) as daemon,
        daemon.connect() as connection,
    ):
        number = connection.call("submit", **job.params(output, force=True))["job"]
        recorder.promises = 1
        connection.call("wait", job=number)
    recorder.close()

    count = 0
    for accepted in cuts(recorder, mixes, chance):
        count += 1
        assert not output.exists() or models.digests(output) in (old.files, job.files)
        with Daemon(**settings) as daemon, daemon.connect() as connection:
            daemon.database = root / "state/quantd.db"
            if not accepted and not daemon.sql("SELECT 1 FROM jobs WHERE job_id = ?", number):
                assert models.digests(output) == old.files
                continue
            ended = connection.call("wait", job=number)
            assert ended["state"] == "done", (job.name, ended["error"])
            job.assert_right(daemon, number, output)
            assert list(output.parent.iterdir()) == [output], job.name
    return count


def power(folder: Path, names: list[str] | None, mixes: int) -> str:
    jobs, old = choose_jobs(folder, names, rows=600, layers=3)
    chosen, chance = [job for job in jobs if job.files or job.evaluation], random.Random(1)
    count = sum(
        cut_and_restart(job, job if job.name == "one-file" else old, folder / "disk", mixes, chance)
        for job in chosen
    )
    return (
        f"{count:,} cuts in {len(chosen)} jobs: the output was always whole or absent, "
        "and every accepted job finished right"
    )
