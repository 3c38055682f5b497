"""A real FUSE mount of a local folder, which stands in for gcsfuse and for NFS.

libfuse numbers inodes in the order of their first lookup, and unionfs passes no lock on. So two
mounts of one folder are like two hosts. A change made in the folder itself is another host's.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.daemon import PATIENCE, eventually


class Mount:
    def __init__(self, backing: Path, path: Path, absence_seconds: int = 0) -> None:
        if not shutil.which("unionfs"):
            pytest.skip("NO FUSE: install unionfs-fuse")
        if os.geteuid() != 0 or not Path("/dev/fuse").exists():
            pytest.skip("NO FUSE: it needs root and /dev/fuse")
        self.backing, self.path = backing.absolute(), path.absolute()
        self.options = f"entry_timeout=0,attr_timeout=0,negative_timeout={absence_seconds}"
        self.mounts = 0
        self.backing.mkdir(exist_ok=True)
        self.path.mkdir(exist_ok=True)

    def __enter__(self) -> "Mount":
        self.process = subprocess.Popen(
            ["unionfs", "-f", "-o", self.options, f"{self.backing}=RW", self.path]
        )
        eventually(lambda: self.process.poll() is not None or self.path.is_mount(), "the mount")
        assert self.process.poll() is None
        # Uses up some numbers, so that no file gets the one that it had before.
        for number in range(100 * self.mounts):
            spare = self.path / f"spare-{number}"
            spare.touch()
            spare.unlink()
        self.mounts += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE)

    def again(self) -> None:
        """As after a reboot, or on another node."""
        self.__exit__()
        self.__enter__()
