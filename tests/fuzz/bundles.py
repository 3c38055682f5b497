"""Several files as one input, in the form that fuzz_write_files takes."""

import json
from pathlib import Path


def bundle(files: dict[str, bytes | str | dict | list]) -> bytes:
    joined = b""
    for name, content in files.items():
        text = json.dumps(content) if isinstance(content, dict | list) else content
        joined += f"@@@@{name}\n".encode() + (text.encode() if isinstance(text, str) else text)
    return joined


def files_in(folder: Path) -> dict[str, bytes]:
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}
