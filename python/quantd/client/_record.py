"""What is known of a job, and how it prints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from quantd._errors import Error

Row = dict[str, Any]
MOST_FAULTS_SHOWN = 12


@dataclass(frozen=True)
class Daemon:
    """How a daemon was reached. An id means another job on another daemon."""

    socket: str | None
    no_start: bool


class JobRecord:
    id: int
    kind: str
    state: Literal["queued", "running", "paused", "done", "failed", "cancelled"]
    verdict: Literal["pass", "warn", "fail"] | None
    """None unless the state is "done"."""
    summary: Row
    """Counts, sizes, time, notes and grouped faults. Empty unless the state is "done"."""
    error: Error | None
    """Why it failed or was cancelled."""
    source: Path
    destination: Path | None
    """For `verify`, the candidate."""
    json: Row
    """The protocol's whole object, with the options, times and bytes done."""

    def __init__(self, described: Row, daemon: Daemon) -> None:
        self._take(described, daemon)

    def _take(self, described: Row, daemon: Daemon) -> None:
        error, destination = described["error"], described["destination"]
        self._daemon = daemon
        self.json = described
        self.id, self.kind = described["job"], described["kind"]
        self.state, self.verdict = described["state"], described["verdict"]
        self.summary = described["summary"] or {}
        self.error = Error(error["message"], error["code"]) if error else None
        self.source = Path(described["source"])
        self.destination = Path(destination) if destination else None

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.kind}: {_printable(', '.join(self._facts()))}>"

    def __str__(self) -> str:
        """Adds the notes and faults, one on a line."""
        faults = self.summary.get("faults", [])
        lines = [f"note: {note}" for note in self.summary.get("notes", [])]
        lines += map(_fault, faults[:MOST_FAULTS_SHOWN])
        if len(faults) > MOST_FAULTS_SHOWN:
            lines.append("results() has more")
        return "\n  ".join([repr(self), *map(_printable, lines)])

    def _facts(self) -> list[str]:
        summary = self.summary
        if self.state == "failed":
            return [self.state, str(self.error)]
        if not self.verdict:
            total = None if self.error else self.json.get("bytes_total")
            return [self.state, *([f"{self.json['bytes_done'] / total:.0%}"] if total else [])]
        facts: list[str] = [self.verdict]
        if (comparison := summary.get("comparison")) is not None:
            facts = [] if self.verdict == "pass" else facts
            facts.append(f"{comparison['moved']:,} of {summary['tensors']:,} tensors moved")
        elif self.kind not in ("evaluate", "calibrate"):
            facts.append(f"{summary['tensors']:,} tensor{'s' * (summary['tensors'] != 1)}")
        for key, name in (("kl_mean", "mean KL"), ("hidden_cosine", "cosine")):
            if (figure := summary.get("evaluation", {}).get(key)) is not None:
                facts.append(f"{name} {figure:.4g}")
        facts += [f"{summary[count]:,} {count}" for count in ("failed", "warned") if summary[count]]
        if diagnoses := dict.fromkeys(fault["diagnosis"] for fault in summary.get("faults", [])):
            facts[-1] += f" ({', '.join(diagnoses)})"
        if self.kind == "compress" and not summary.get("output_bytes"):
            facts.append("nothing written")
        elif self.kind == "compress" and summary["bits_per_weight"] is not None:
            bits = summary.get("true_bits_per_weight") or summary["bits_per_weight"]
            facts.append(f"{bits:.2f} bits per weight")
        return facts


def _fault(group: Row) -> str:
    subject = group.get("tensor") or group.get("file")
    others = f" and {group['count'] - 1:,} more" if group["count"] > 1 else ""
    return f"{group['verdict']}: {subject}{others}: {group['diagnosis']}: {group['detail']}"


def _printable(text: str) -> str:
    """Names come from files, and must not steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
