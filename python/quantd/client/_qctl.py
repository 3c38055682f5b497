"""Runs qctl, which finds or starts the daemon, reconnects to it, and cancels on Ctrl-C."""

import errno
import json
import logging
import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from quantd._errors import Error
from quantd._programs import program
from quantd.client._record import Row

EXIT_TROUBLE = 2
log = logging.getLogger("quantd")


@dataclass
class Reply:
    value: Any
    failed: Row | None
    """If the command could not be done, the refusal or job in `value` that says why."""

    @property
    def error(self) -> Row | None:
        return self.failed["error"] if self.failed else None


def run(words: list[bytes], on_progress: Callable[[Row], object]) -> Reply:
    with _start(words) as process:
        try:
            output, complaints = _read(process, on_progress)
            process.wait()
        except BaseException:
            _interrupt(process)
            raise
    # Python raises this in its main thread alone, but Ctrl-C is meant for every thread's job.
    if process.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if not output.strip() or not 0 <= process.returncode <= EXIT_TROUBLE:
        raise Error(f"qctl ended with status {process.returncode}. {complaints}".strip())
    value = json.loads(output.decode(errors="surrogateescape"))
    # A batch's table says which of its jobs failed, and is its result even then.
    if process.returncode != EXIT_TROUBLE or "outputs" in value:
        return Reply(value, None)
    # A refusal comes before a job's error, which for `cancel` is what was asked for.
    if failed := min(_failures(value), key=lambda each: "kind" in each, default=None):
        return Reply(value, failed)
    raise Error(complaints)


def _start(words: list[bytes]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [program("qctl"), "--json", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # The words name it, unless they are about a job of another daemon.
            env=os.environ | {"QUANTD_SOCKET": ""},
            # A program that ignores Ctrl-C must not lose its job to one.
            start_new_session=signal.getsignal(signal.SIGINT) == signal.SIG_IGN,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise Error("an argument is too long for a command line", "limit_exceeded") from None
        raise


def _read(
    process: subprocess.Popen[bytes], on_progress: Callable[[Row], object]
) -> tuple[bytes, str]:
    """Gives standard output, and what is not an event on standard error."""
    assert process.stdout and process.stderr
    output, unfinished, complaints = [], b"", []
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ)
        pipes.register(process.stderr, selectors.EVENT_READ)
        while pipes.get_map():
            for pipe, _ in pipes.select():
                data = os.read(pipe.fd, 1 << 16)
                if not data:
                    pipes.unregister(pipe.fileobj)
                elif pipe.fileobj is process.stdout:
                    output.append(data)
                else:
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    for line in lines:
                        if line.startswith(b"{"):
                            _deliver(json.loads(line), on_progress)
                        else:
                            complaints.append(line.decode(errors="replace"))
    return b"".join(output), " ".join(complaints)


def _deliver(event: Row, on_progress: Callable[[Row], object]) -> None:
    if event["event"] == "progress":
        on_progress(event)
    else:
        log.warning("%s", event["text"])


def _interrupt(process: subprocess.Popen[bytes]) -> None:
    """Returns once qctl has cancelled its job, or at a second Ctrl-C."""
    try:
        process.send_signal(signal.SIGINT)
        _, complaints = process.communicate()
    finally:
        process.kill()
    # With its daemon away, a job cannot be cancelled.
    for line in complaints.decode(errors="replace").splitlines():
        if line.startswith("qctl: lost the daemon"):
            log.warning("%s", line.removeprefix("qctl: "))


def _failures(value: Any) -> Iterator[Row]:
    """A list that an error cut short ends with that error, however deep it lies."""
    if isinstance(value, dict) and isinstance(value.get("error"), dict):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _failures(member)
