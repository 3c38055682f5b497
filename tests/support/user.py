"""An account with a home of its own, whose qctl finds or starts a personal daemon."""

import json
import os
import signal
import subprocess

from support.daemon import PATIENCE, QCTL, eventually, has_ended


class User:
    def __init__(self, folder):
        self.home, self.runtime = folder / "home", folder / "run"
        self.runtime.mkdir(mode=0o700)
        self.daemons = set()

    def start(self, *words, host=None, program=QCTL, **variables):
        """With no XDG_ variable but those given, as under cron."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
        environment |= {"HOME": self.home} | variables
        script = 'hostname "$0" && exec "$@"'
        prefix = ["unshare", "--uts", "sh", "-c", script, host] if host else []
        return subprocess.Popen(
            [*prefix, program, *words],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        with process:
            try:
                printed, complaint = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, complaint
        return complaint if status else printed

    def run(self, *words, status=0, **session):
        return self.finish(self.start(*words, **session), status)

    def daemon(self, **session):
        """The process id of the one that this session finds or starts."""
        self.run("jobs", **session)
        pid = json.loads(self.run("status", "--json", **session))["pid"]
        self.daemons.add(pid)
        return pid

    def end(self, pid, how=signal.SIGTERM):
        self.daemons.remove(pid)
        os.kill(pid, how)
        eventually(lambda: has_ended(pid), "the daemon to end")

    def end_all(self):
        for pid in list(self.daemons):
            self.end(pid)
