"""An open model: its tensors by name, and reads of them on several threads."""

from __future__ import annotations

import json
import math
import os
import posixpath
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count, islice
from typing import NamedTuple

from quantd import _native
from quantd._errors import Error

# More gain little, and each holds a few megabytes.
MOST_THREADS = 16

Task = Callable[["_native.Reader"], None]
# Where a delta's base is now. A list also says where that one's base is, and so on.
Base = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class Tensor(NamedTuple):
    """As `struct quantd_tensor`, with its place in the model's list."""

    place: int
    name: str
    file: str
    codec: str
    dtype: str
    source_dtype: str
    shape: tuple[int, ...]
    chunk_elements: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.file)


class _Queue:
    def __init__(self, tasks: Iterator[Task]) -> None:
        self._tasks, self._lock = tasks, threading.Lock()

    def take(self) -> Task | None:
        with self._lock:
            return next(self._tasks, None)

    def drop(self) -> None:
        self._tasks = iter(())


class Model:
    """Closed when the last reference to it goes, so no read can outlive it."""

    def __init__(
        self, path: str | os.PathLike[str], flags: int, threads: int | None, base: Base = None
    ) -> None:
        if threads is not None and threads < 1:
            raise Error(f"threads is {threads}; give 1 or more", "invalid_request")
        self.path = os.fspath(path)
        self.threads = threads or min(len(os.sched_getaffinity(0)), MOST_THREADS)
        bases = [base] if isinstance(base, str | os.PathLike) else base or []
        self._handle = _native.open_model(
            os.fsencode(path), tuple(map(os.fsencode, bases)), flags | _native.QUANTD_WATCH_FILES
        )
        self._idle_readers: deque[_native.Reader] = deque()
        self.tensors: list[Tensor] = []
        for place in count():
            if not (fields := _native.describe_tensor(self._handle, place)):
                break
            self.tensors.append(Tensor(place, *fields))

    def by_name(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        """Where there are several folders, as in a pipeline, each name starts with its own."""
        several = len({tensor.folder for tensor in tensors}) > 1
        named: dict[str, Tensor] = {}
        for tensor in tensors:
            name = f"{tensor.folder}/{tensor.name}" if several and tensor.folder else tensor.name
            if named.setdefault(name, tensor) is not tensor:
                raise Error(
                    f"{self.path}: tensor {name!r} is in both {named[name].file} and "
                    f"{tensor.file}; open one of the files",
                    "invalid_request",
                )
        return named

    def metadata(self) -> dict[str, str]:
        keys: dict[str, str] = json.loads(_native.read_text(self._handle, None))
        return keys

    def checkpoint_file(self, name: str) -> bytes:
        return _native.read_text(self._handle, name)

    def checkpoint_directory(self) -> str | None:
        return _native.checkpoint_directory(self._handle)

    def run(self, tasks: Iterator[Task]) -> None:
        """The threads end with the call, so a fork finds no pool that has lost its workers."""
        first = list(islice(tasks, self.threads))
        waiting = _Queue(chain(first, tasks))
        if len(first) < 2:
            self._work(waiting)
            return
        with ThreadPoolExecutor(len(first) - 1, "quantd") as pool:
            try:
                workers = [pool.submit(self._work, waiting) for _ in first[1:]]
                self._work(waiting)
            finally:
                waiting.drop()
        # A worker left in this frame would form a cycle with its error, and keep the files open.
        while workers:
            workers.pop().result()

    def _work(self, waiting: _Queue) -> None:
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = _native.open_reader(self._handle)
        try:
            while task := waiting.take():
                task(reader)
        finally:
            # After a failure, the other threads need not go on.
            waiting.drop()
            self._idle_readers.append(reader)
