"""A real systemd in namespaces of its own, with this build installed."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.daemon import BUILD, PATIENCE, eventually

MEMBER = (
    "setpriv",
    "--reuid=member",
    "--regid=member",
    "--init-groups",
    "env",
    "HOME=/home/member",
)


@contextmanager
def installed():
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(
            ["meson", "install", "--quiet", "--no-rebuild", "-C", BUILD, "--destdir", name],
            check=True,
        )
        yield Path(name)


class Machine:
    def __init__(self, pid):
        self.pid = pid

    def inside(self, *command):
        entered = ["nsenter", "-t", self.pid, "-a", "--root", "--wd"]
        entered += ["env", "-i", "PATH=/usr/local/bin:/usr/bin:/usr/sbin"]
        return list(map(str, [*entered, *command]))

    def attempt(self, *command):
        return subprocess.run(
            self.inside(*command), capture_output=True, text=True, timeout=PATIENCE
        )

    def run(self, *command):
        done = self.attempt(*command)
        assert done.returncode == 0, (done, self.attempt("journalctl", "-n", 30).stdout)
        return done.stdout.strip()

    def show(self, unit, key):
        return self.run("systemctl", "show", "--value", "-p", key, unit)

    def set_up_shared_daemon(self, drop_in, members=("member",)):
        """Gives its settings file."""
        self.run("systemd-sysusers", "quantd.conf")
        for name in members:
            self.run("systemd-sysusers", "--inline", f"m {name} quantd")
        self.run("systemd-tmpfiles", "--create", "quantd.conf")
        config = self.path("/usr/local/etc/quantd/quantd.yaml")
        config.parent.mkdir(parents=True)
        shutil.copy(self.path("/usr/local/share/quantd/shared.yaml"), config)
        self.path("/etc/systemd/system/quantd.service.d").mkdir()
        self.path("/etc/systemd/system/quantd.service.d/test.conf").write_text(
            f"[Service]\n{drop_in}\n"
        )
        self.run("systemctl", "daemon-reload")
        return config

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")


@contextmanager
def boot(stage, *more):
    """`more` is a directory to show as /opt/more."""
    mounts = subprocess.run(
        ["findmnt", "-n", "-t", "cgroup2", "-o", "TARGET"], capture_output=True, text=True
    ).stdout.split()
    try:
        group = Path(tempfile.mkdtemp(prefix="quantd-test-", dir=mounts[0]))
        group.chmod(0o755)
        subprocess.run(["unshare", "--pid", "--fork", "--mount", "true"], check=True)
    except (IndexError, OSError, subprocess.CalledProcessError):
        pytest.skip("NO REAL SYSTEMD: it needs root, namespaces and a writable cgroup2 mount")
    Path("root").mkdir()
    command = [
        "sh",
        "-c",
        'echo $$ >"$0" && exec "$@"',
        group / "cgroup.procs",
        "unshare",
        "--fork",
        "--kill-child",
    ]
    command += ["--pid", "--mount", "--cgroup", "--net", "--uts", "--ipc"]
    command += [Path(__file__).with_name("boot_systemd.sh"), stage, Path("root").absolute(), *more]
    with subprocess.Popen(command) as outer:
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
        booted = Machine(int(eventually(children.read_text, "the namespaces")))
        try:
            # Until the root has been exchanged, a command would run on this machine's.
            eventually(
                lambda: Path(f"/proc/{booted.pid}/comm").read_text() == "systemd\n", "systemd"
            )
            eventually(
                lambda: booted.attempt("systemctl", "is-active", "test.target").returncode == 0,
                "the boot",
            )
            yield booted
        finally:
            with suppress(ProcessLookupError):
                os.kill(booted.pid, signal.SIGKILL)
    for folder in sorted((path.parent for path in group.rglob("cgroup.procs")), reverse=True):
        folder.rmdir()
