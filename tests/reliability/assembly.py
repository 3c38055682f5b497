"""Running a job's parts, and the job that assembles them."""

import contextlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from reliability.jobs import Job, remove
from support.daemon import PATIENCE, QUANTD

PARTS = 2


@dataclass
class Assembly(Job):
    """Its right results are those of the same job run whole."""

    parts: Path | None = None  # a folder, in which the parts of each output have their own
    prepared: Path | None = None

    def params(self, output: Path, **options: object) -> dict:
        in_parts = {"parts": str(self.parts / output.name), "part_count": PARTS}
        return super().params(output, **in_parts, **options)

    def start_part(
        self, number: int, output: Path, program: Path = QUANTD, **environment: object
    ) -> subprocess.Popen:
        """As qctl does. The part stops if its standard input is closed."""
        config = self.source.with_name("part.yaml")
        if not config.exists():
            config.write_text("threads: 2\ngpus: none\ncheckpoint_seconds: 0\n")
        process = subprocess.Popen(
            [program, "--run-part", "--config", config],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {name: str(value) for name, value in environment.items()},
        )
        request = {"params": self.params(output) | {"part": number, "command": "qctl"}}
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        return process

    def run_part(self, number: int, output: Path, *program: Path, **environment: object) -> dict:
        status, printed = finish(self.start_part(number, output, *program, **environment))
        assert status == 0, (self.name, status, printed)
        reply = json.loads(printed.splitlines()[-1])
        assert "result" in reply, (self.name, reply)
        return reply["result"]

    def prepare(self, output: Path) -> None:
        if output == self.prepared:
            return
        remove(self.parts / output.name)
        for number in range(1, PARTS + 1):
            self.run_part(number, output)
        self.prepared = output


def finish(process: subprocess.Popen) -> tuple[int, str]:
    with process:
        printed = process.stdout.read().decode()
        return process.wait(PATIENCE), printed
