"""Seeds for journal.c."""

import json
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from fuzz.bundles import bundle, files_in
from support import models
from support.daemon import Daemon
from support.mocking import EVALUATION

ONE = struct.pack("<Q", 1)
# In the order of journal.c, where the next is an evaluation.
JOBS = [
    ("compress", "out.qz"),
    ("compress", "out.qz", "--codec", "tq4"),
    ("compress", "out", "--codec", "mlx"),
    ("compress", "out", "--codec", "hct-int8"),
    ("verify", "source.safetensors", "--matmul"),
]


def small_model(path: Path) -> Path:
    """That of fuzz_small_model."""
    header = b'{"w.weight":{"dtype":"BF16","shape":[3,64],"data_offsets":[0,384]}}     '
    values = (0x3C + i % 3 // 2 * 0x80 if i % 2 else i * 37 % 256 for i in range(80, 464))
    return models.save_raw(path, header, bytes(values))


def records_in(journal: bytes) -> bytes:
    """Each after its length, and with 1 for its checksum."""
    records, at = b"", 24
    while at < len(journal):
        end = at + 16 + struct.unpack_from("<Q", journal, at)[0]
        at += 16
        while at < end:
            size, start = journal[at], at + 1
            if size > 127:
                size, start = size - 128 + 128 * journal[start], start + 1
            records += journal[at:start] + ONE + journal[start + 8 : start + size]
            at = start + size
    return records


def journal_of(records: bytes, record_size: bytes, sealed: bool) -> bytes:
    batch = struct.pack("<Q", len(records)) + ONE + records
    return ONE + record_size + struct.pack("<Q", sealed) + batch


def job_files(folder: Path) -> Iterator[bytes]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    source = small_model(folder / "source.safetensors")
    with Daemon() as daemon:
        for number, (kind, second, *options) in enumerate(JOBS):
            parts, first = folder / f"parts-{number}", bytes([number])
            for share in ("1/2", "2/2"):
                daemon.run(
                    kind, source, folder / second, *options, "--part", share, "--parts", parts
                )
            files, records = {}, b""
            for name, content in files_in(parts).items():
                if name.endswith(".journal"):
                    record_size = content[8:16]
                    records += records_in(content)
                    files[f"parts/{name}"] = journal_of(records_in(content), record_size, True)
                elif name.endswith(".json"):
                    kept = {key: json.loads(content)[key] for key in ("parts", "finished")}
                    files[f"parts/{name}"] = kept | {"identity": f"{1:016x}", "command": "qctl"}
                elif name.endswith(".data"):
                    files[f"parts/{name}"] = content
            scan = ONE + ONE + bytes(16)
            yield first + bundle(files)
            yield first + bundle(files | {"parts/range-scan": scan})
            for sealed in (False, True):
                own = {"journal": journal_of(records, record_size, sealed)}
                yield first + bundle(own | {".quantd-fuzz.partial": bytes(600)})
            yield first + bundle({"journal.range-scan": scan})

    finding = {"diagnosis": "diverges", "detail": "far", "warns": True}
    answer = {"notes": ["a"], "findings": [finding], "evaluation": EVALUATION}
    first, journal = bytes([len(JOBS)]), journal_of(b"", record_size, False)
    yield first + bundle({"journal": journal, "journal.runner/answer.json": answer})
    for last in ({"answer": answer}, {"error": {"code": "unsupported", "message": "no"}}, {}):
        yield first + bundle({"lines": f'hello\n{{"progress": 0.5}}\n{json.dumps(last)}\n'})
