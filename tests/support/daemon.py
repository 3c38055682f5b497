"""A private quantd, and the ways to talk to it."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QUANTD_BUILD", ROOT / "build")).resolve()
QUANTD, QCTL = BUILD / "quantd", BUILD / "qctl"
PATIENCE = 120


def eventually(condition: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


def has_ended(pid: int) -> bool:
    """Its sockets and locks last until every thread is gone or a zombie, which is a moment after
    /proc has stopped listing its descriptors."""
    try:
        is_zombie = "(zombie)" in Path(f"/proc/{pid}/status").read_text()
        return is_zombie and os.listdir(f"/proc/{pid}/task") == [str(pid)]
    except (FileNotFoundError, ProcessLookupError):
        return True


def listen(path: Path | str) -> socket.socket:
    """A socket with no daemon behind it."""
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(PATIENCE)
    listener.bind(str(path))
    listener.listen()
    return listener


class Connection:
    """The protocol, line by line."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.lines = self.socket.makefile("rb")
        self.events: list[dict] = []
        self.sent = 0

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.lines.close()
        self.socket.close()

    def send(self, method: str, **params: Any) -> None:
        self.sent += 1
        request = {"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}
        self.socket.sendall(json.dumps(request, default=str).encode() + b"\n")

    def reply(self) -> dict | None:
        """The next reply, or None if the daemon has closed the connection."""
        for line in self.lines:
            message = json.loads(line)
            if "method" not in message:
                return message
            self.events.append(message)
        return None

    def call(self, method: str, **params: Any) -> dict:
        self.send(method, **params)
        reply = self.reply()
        assert reply and "result" in reply, reply
        return reply["result"]


class Daemon:
    def __init__(
        self,
        parent: Path | None = None,
        flags: tuple = (),
        program: Path = QUANTD,
        environment: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        # Not under pytest's own folders, whose paths can be too long for a socket.
        self.home = Path(tempfile.mkdtemp(prefix="quantd-", dir=parent))
        self.socket, self.state = self.home / "q.sock", self.home / "state"
        self.database, self.log = self.state / "quantd.db", self.home / "log"
        self.settings = {"threads": 2, "gpus": "none"} | settings
        self.program, self.flags, self.environment = program, flags, environment or {}
        self.start()

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            shutil.rmtree(self.home)

    def start(self, **popen: Any) -> None:
        self.launch(**popen)
        eventually(self.answers, "the daemon to start")

    def launch(self, **popen: Any) -> None:
        config = self.home / "quantd.yaml"
        config.write_text("".join(f"{key}: {value}\n" for key, value in self.settings.items()))
        command = [self.program, "--config", config, "--socket", self.socket]
        command += ["--state-dir", self.state]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *self.flags],
                stdout=log,
                stderr=log,
                env=os.environ | {name: str(value) for name, value in self.environment.items()},
                **popen,
            )
        self.running = True

    def answers(self) -> bool:
        assert self.process.poll() is None, self.log.read_text()
        try:
            with self.connect() as connection:
                return bool(connection.call("hello"))
        except (FileNotFoundError, ConnectionError):
            # A killed daemon's socket accepts and then resets, while a child of it has a copy.
            return False

    def stop(self) -> None:
        """A crash or a sanitizer's finding, at any time in its life, shows in the status."""
        if self.running:
            self.running = False
            self.process.terminate()
            try:
                assert self.process.wait(PATIENCE) == 0, self.log.read_text()
            finally:
                self.process.kill()

    def kill(self) -> None:
        self.running = False
        self.process.kill()
        self.process.wait()

    def children(self) -> list[int]:
        found: list[int] = []
        for listed in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, listed.read_text().split())
        return found

    def connect(self) -> Connection:
        return Connection(self.socket)

    def command(self, *arguments: Any) -> list[str]:
        return [str(word) for word in (QCTL, "--socket", self.socket, *arguments)]

    def run(
        self, *arguments: Any, status: int | None = 0, **options: Any
    ) -> subprocess.CompletedProcess:
        done = subprocess.run(
            self.command(*arguments),
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE,
            **options,
        )
        assert status in (done.returncode, None), (
            done.returncode,
            done.stdout[-3000:],
            done.stderr,
        )
        return done

    def json(self, *arguments: Any, **options: Any) -> Any:
        return json.loads(self.run("--json", *arguments, **options).stdout)

    def results(self, *arguments: Any, **options: Any) -> dict[str | None, dict]:
        """Runs a job, and gives its results by tensor."""
        job = self.json(*arguments, **options)
        assert job["state"] == "done", job
        return {row["tensor"]: row for row in self.json("results", job["job"])}

    def sql(self, query: str, *values: Any) -> list[tuple]:
        with closing(sqlite3.connect(f"file:{self.database}?mode=ro", uri=True)) as database:
            return database.execute(query, values).fetchall()

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
