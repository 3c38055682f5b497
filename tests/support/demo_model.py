"""Prints the name of a model for the demo: a real one, or else one made in the given folder."""

import contextlib
import sys
from pathlib import Path

from support import models


def choose(folder: Path) -> str:
    print(f"Fetching {models.REAL_MODELS[0]} (270 MB) into your Hugging Face cache")
    if found := models.fetch_real_model():
        return f"hf://{found[0]}"
    print("No model could be downloaded. Is there no network? Using generated weights instead.")
    return str(
        models.save_sharded(folder / "generated", models.small_tensors(layers=8, width=1024))
    )


with contextlib.redirect_stdout(sys.stderr):
    chosen = choose(Path(sys.argv[1]))
print(chosen)
