"""Python's values, as the words of one qctl command."""

import json
import operator
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsIndex

from quantd._errors import Error
from quantd.client import _qctl
from quantd.client._progress import Progress, display_for
from quantd.client._record import Daemon, JobRecord

StrPath = str | os.PathLike[str]
JobId = JobRecord | SupportsIndex


class CommandLine:
    """Each method leaves out a value that is None."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.options: dict[str, list[bytes]] = {}
        self.flags: list[str] = []
        self.words: list[bytes] = []
        self.documents: dict[str, Mapping[str, Any]] = {}
        self.records: list[JobRecord] = []
        self.has_job_list = False
        self.progress: Progress = False

    def flag(self, name: str, value: bool) -> None:
        if value:
            self.flags.append(name)

    def text(self, name: str, value: object) -> None:
        if value is not None:
            self.options.setdefault(name, []).append(_utf8(str(value)))

    def texts(self, name: str, values: str | Iterable[str] | None) -> None:
        for value in [values] if isinstance(values, str | None) else values:
            self.text(name, value)

    def pairs(self, name: str, values: Mapping[str, Any] | str | Iterable[str] | None) -> None:
        if isinstance(values, Mapping):
            values = [
                f"{key}={_spelt(value)}" for key, value in values.items() if value is not None
            ]
        self.texts(name, values)

    def path(self, name: str, value: StrPath | None) -> None:
        if value is not None:
            self.options[name] = [os.fsencode(value)]

    def document(self, name: str, value: StrPath | Mapping[str, Any] | None) -> None:
        if isinstance(value, Mapping):
            self.documents[name] = value
        else:
            self.path(name, value)

    def follow(self, progress: Progress) -> None:
        self.flags.append("events")
        self.progress = progress

    def path_word(self, value: StrPath) -> None:
        self.words.append(os.fsencode(value))

    def text_word(self, value: str | None) -> None:
        if value is not None:
            self.words.append(_utf8(value))

    def jobs(self, given: JobId | Iterable[JobId] | None) -> None:
        self.has_job_list = isinstance(given, Iterable)
        self.words += self._ids(given)

    def job_options(self, name: str, given: JobId | Iterable[JobId] | None) -> None:
        self.options[name] = self._ids(given)

    def _ids(self, given: JobId | Iterable[JobId] | None) -> list[bytes]:
        if isinstance(given, str | bytes | Mapping):
            raise TypeError(f"expected a Job or its id, not {type(given).__name__}")
        if given is None:
            return []
        return [self._id(job) for job in (given if isinstance(given, Iterable) else [given])]

    def _id(self, job: JobId) -> bytes:
        if isinstance(job, JobRecord):
            self.records.append(job)
            job = job.id
        return b"%d" % operator.index(job)

    def daemon(self) -> Daemon:
        """The one that was named, else the given jobs' own, else the usual one."""
        no_start = "no_start" in self.flags or any(job._daemon.no_start for job in self.records)
        sockets = {job._daemon.socket for job in self.records}
        if "socket" in self.options:
            return Daemon(os.fsdecode(self.options["socket"][0]), no_start)
        if len(sockets) > 1:
            raise Error("the jobs are of different daemons", "invalid_request")
        return Daemon(
            sockets.pop() if sockets else os.environ.get("QUANTD_SOCKET") or None, no_start
        )

    def run(self) -> _qctl.Reply:
        daemon = self.daemon()
        options = dict(self.options)
        if daemon.socket is not None:
            options["socket"] = [os.fsencode(daemon.socket)]
        with ExitStack() as stack:
            files = {
                name: stack.enter_context(_yaml_file(value))
                for name, value in self.documents.items()
            }
            options |= {name: [os.fsencode(file)] for name, file in files.items()}
            # With = and --, no value can be taken for an option.
            words = [_dashed(name) for name in self.flags + ["no_start"] * daemon.no_start]
            words += [_dashed(name) + b"=" + value for name in options for value in options[name]]
            display = stack.enter_context(display_for(self.progress))
            reply = _qctl.run([self.command.encode(), *words, b"--", *self.words], display)
        if error := reply.error:
            for name, file in files.items():
                error["message"] = re.sub(rf"{re.escape(file)}(:\d+)?", name, error["message"])
        return reply


def _utf8(text: str) -> bytes:
    return str.encode(text, errors="surrogateescape")


def _dashed(name: str) -> bytes:
    return b"--" + name.replace("_", "-").encode()


def _spelt(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(_spelt, value))
    return str(value)


@contextmanager
def _yaml_file(document: Mapping[str, Any]) -> Iterator[str]:
    """JSON is YAML, in which qctl reads every scalar as text."""

    def plain(value: object) -> object:
        return dict(value) if isinstance(value, Mapping) else str(value)

    with tempfile.NamedTemporaryFile(prefix="quantd-", suffix=".yaml") as file:
        file.write(_utf8(json.dumps(document, ensure_ascii=False, default=plain)))
        file.flush()
        yield file.name
