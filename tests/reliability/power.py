"""Power cuts. A job runs once, and at each of its syncs the files are recorded both as they stand
and as they were last synced. Then a daemon is started on each state that a cut could have left."""

import os
import random
import socket
import stat
import threading
from collections.abc import Callable
from pathlib import Path

from reliability.jobs import Job, make_jobs, remove, run
from support import models
from support.daemon import BUILD, Daemon

# By inode: a file's bytes, or a directory's entries, each with its inode and whether it is one too.
Disk = dict[int, bytes | dict[str, tuple[int, bool]]]


class Recorder:
    def __init__(self, root: Path, address: Path) -> None:
        self.root, self.pinned = root, {}
        self.synced: Disk = self.as_it_stands()
        self.steps: list[tuple[Disk, Disk, bool]] = []
        self.accepted = False
        self.listener = socket.create_server(str(address), family=socket.AF_UNIX)
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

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
                if not name.endswith("-shm"):
                    disk[inode][name] = self.record(path / name, disk)
            except FileNotFoundError:
                continue
        return inode, True

    def as_it_stands(self) -> Disk:
        disk: Disk = {}
        self.top = self.record(self.root, disk)[0]
        return disk

    def step(self, syncing: Path | None) -> None:
        accepted, now = self.accepted, self.as_it_stands()
        self.steps.append((dict(self.synced), now, accepted))
        if syncing:
            inode = syncing.stat().st_ino
            self.synced[inode] = now[inode]

    def serve(self) -> None:
        with self.listener, self.listener.accept()[0] as connection, connection.makefile() as paths:
            for path in paths:
                self.step(Path(path.rstrip("\n")))
                connection.send(b".")

    def close(self) -> None:
        self.thread.join()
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


def cut_and_restart(job: Job, old: Job, root: Path, mixes: int, chance: random.Random) -> int:
    output, address = root / "outputs/output", root.parent / "syncs.sock"
    flags = ("--state-dir", root / "state")
    remove(root)
    remove(address)
    output.parent.mkdir(parents=True)
    with Daemon(flags=flags) as daemon, daemon.connect() as connection:
        run(connection, old.params(output))
    recorder = Recorder(root, address)
    faulty = {"program": BUILD / "tests/quantd-faulty", "environment": {"QUANTD_SYNCS": address}}
    with (
        Daemon(flags=flags, checkpoint_seconds=0, **faulty) as daemon,
        daemon.connect() as connection,
    ):
        number = connection.call("submit", **job.params(output, force=True))["job"]
        recorder.accepted = True
        connection.call("wait", job=number)
    recorder.close()

    # What survives without a sync: nothing, only names, or a random part of each.
    fates = [lambda _: False, lambda is_directory: is_directory] + [
        lambda _: chance.random() < 0.5
    ] * mixes
    for synced, now, accepted in recorder.steps:
        for survives in fates:

            def pick(
                inode: int,
                is_directory: bool,
                disks: tuple = (synced, now),
                survives: Callable = survives,
            ) -> bytes | dict:
                disk = disks[survives(is_directory) and inode in disks[1]]
                return disk.get(inode, {} if is_directory else b"")

            remove(root)
            root.mkdir()
            restore(root, recorder.top, pick)
            assert not output.exists() or models.digests(output) in (old.files, job.files)
            with Daemon(flags=flags) as daemon, daemon.connect() as connection:
                daemon.database = root / "state/quantd.db"
                if not accepted and not daemon.sql("SELECT 1 FROM jobs WHERE job_id = ?", number):
                    assert models.digests(output) == old.files
                    continue
                ended = connection.call("wait", job=number)
                assert ended["state"] == "done", (job.name, ended["error"])
                job.assert_right(daemon, number, output)
                assert list(output.parent.iterdir()) == [output], job.name
    return len(recorder.steps) * len(fates)


def power(folder: Path, names: list[str] | None, mixes: int) -> str:
    jobs, chance = make_jobs(folder, rows=600, layers=3), random.Random(1)
    chosen = [job for job in jobs if job.files and (not names or job.name in names)]
    one_file = next(job for job in jobs if job.name == "one-file")
    cuts = sum(
        cut_and_restart(
            job, jobs[2] if job is not one_file else one_file, folder / "disk", mixes, chance
        )
        for job in chosen
    )
    return (
        f"{cuts:,} cuts in {len(chosen)} jobs: the output was always whole or absent, "
        "and every accepted job finished right"
    )
