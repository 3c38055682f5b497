"""What the daemon asks for, and what is sent back."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

from quantd._errors import Error

Json = dict[str, Any]
SECONDS_BETWEEN_REPORTS = 0.1
DAMAGE = {
    "corrupt": "corrupt",
    "truncated": "truncated",
    "missing_file": "missing",
    "wrong_base": "corrupt",
}


@dataclass
class Finding(Exception):
    """Something wrong with the model. It is a result, where an `Error` fails the job."""

    diagnosis: str
    detail: str
    warns: bool = False


def words_of(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:800]


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has no class of its own for this on the CPU."""
    return "MemoryError" in type(error).__name__ or "can't allocate memory" in str(error)


def size_label(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextmanager
def blaming_candidate(runtime: str) -> Iterator[None]:
    try:
        yield
    except Finding:
        raise
    except Error as error:
        if error.code in DAMAGE:
            raise Finding(DAMAGE[error.code], str(error)) from error
        if error.code in ("not_found", "not_a_model"):
            raise Finding("does_not_load", str(error)) from error
        raise
    except Exception as error:
        if is_out_of_memory(error) or getattr(error, "errno", None):
            raise
        raise Finding("does_not_load", f"{runtime} says: {words_of(error)}") from error


@contextmanager
def blaming_reference(path: str) -> Iterator[None]:
    try:
        yield
    except (Error, Finding):
        raise
    except Exception as error:
        if is_out_of_memory(error) or getattr(error, "errno", None):
            raise
        raise Error(f"{path}: transformers says: {words_of(error)}", "unsupported") from error


@dataclass
class Job:
    """Paths lead to links that the daemon made, and `real_names` says what users call them."""

    lines: TextIO
    protocol: int
    task: str
    work: str
    real_names: dict[str, str]
    reference: str
    reference_key: int
    cache: str
    cache_bytes: int
    memory_bytes: int
    threads: int
    checkpoint_seconds: float
    device: str
    gpu: int
    candidate: str | None = None
    candidate_bytes: int = 0
    reference_bases: list[str] = field(default_factory=list)
    candidate_bases: list[str] = field(default_factory=list)
    text: str | None = None
    output: str | None = None
    tokens: int | None = None
    context: int | None = None
    runtime: str = "auto"
    max_kl: float | None = None
    min_cosine: float | None = None
    block: int = 0
    sensitivity_tokens: int | None = None
    answer: Json = field(default_factory=lambda: {"notes": [], "findings": []})
    _span: tuple[float, float] = (0, 0)
    _reported: float = 0

    def __post_init__(self) -> None:
        self.runtime = self.runtime.lower()

    def send(self, message: Json) -> None:
        line = json.dumps(message, allow_nan=False)
        for link, name in self.real_names.items():
            line = line.replace(json.dumps(link)[1:-1], json.dumps(name)[1:-1])
        print(line, file=self.lines, flush=True)

    def note(self, text: str) -> None:
        self.answer["notes"].append(text)

    def find(self, finding: Finding) -> None:
        self.answer["findings"].append(vars(finding))

    def begin(self, share: float) -> None:
        """Starts a step that takes this share of the job's time."""
        self._span = (self._span[1], self._span[1] + share)
        self.report(0)

    def report(self, share_of_step: float) -> None:
        """It also tells the daemon that the runner is alive."""
        if time.monotonic() - self._reported > SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            start, end = self._span
            self.send({"progress": start + (end - start) * share_of_step})

    def memory_shortage(self, size: int, purpose: str) -> str | None:
        if size <= self.memory_bytes:
            return None
        return (
            f"{purpose} takes {size_label(size)}, and the setting memory_mib allows "
            f"{size_label(self.memory_bytes)}"
        )

    def require_memory(self, size: int, purpose: str, remedy: str) -> None:
        if shortage := self.memory_shortage(size, purpose):
            raise Error(f"{shortage}; raise that, or {remedy}", "no_memory")
