"""Choosing and loading the runtime in which a candidate's users would run it."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

from quantd._errors import Error
from quantd.runner.job import Finding, Job, blaming_candidate
from quantd.runner.network import Network, weight_bytes
from quantd.runner.windows import Passage, Windows

NAME_OF_REFERENCE = "reference"


class Native(Protocol):
    name: str

    def tokenize(self, passage: Passage) -> list[int]: ...
    def run(self, window: torch.Tensor) -> torch.Tensor:
        """For each token, its logits or an encoder's last hidden state, until the next call."""


class Choice(NamedTuple):
    name: str
    module: str  # here, with a class Runtime
    library: str
    package: str
    runs_encoders: bool
    holds_floats: bool  # and not the weights as they are stored


LLAMA_CPP = Choice("llama.cpp", "in_llama_cpp", "llama_cpp", "llama-cpp-python", True, False)
MLX = Choice("mlx-lm", "in_mlx", "mlx_lm", "mlx-lm 'mlx[cpu]'", False, False)
PLAIN = Choice("transformers", "in_transformers", "transformers", "transformers", True, True)
PACKED = PLAIN._replace(library="compressed_tensors", package="compressed-tensors")


def _is_gguf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"GGUF"


def files_of(candidate: str) -> list[Path]:
    path = Path(candidate)
    return sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]


def gguf_of(candidate: str) -> Path | None:
    return next(filter(_is_gguf, files_of(candidate)), None)


def _choice_for(candidate: str) -> Choice | None:
    files = {file.name: file for file in files_of(candidate)}
    if not any(name.endswith(".safetensors") for name in files):
        return LLAMA_CPP if gguf_of(candidate) else None
    if "config.json" not in files:
        return None
    config = json.loads(files["config.json"].read_text("utf-8-sig"))
    if config.get("quantization"):
        return MLX
    if not (settings := config.get("quantization_config")):
        return PLAIN
    return PACKED if settings.get("quant_method") == "compressed-tensors" else None


class Obstacle(NamedTuple):
    cause: str
    remedy: str | None
    code: str

    def describe(self, *alternatives: str) -> str:
        remedies = ", or ".join(filter(None, [self.remedy, *alternatives]))
        return f"{self.cause}; {remedies}" if remedies else self.cause


def _obstacle(
    job: Job, reference: Network, windows: Windows, choice: Choice | None
) -> Obstacle | None:
    assert job.candidate
    if choice is None or not (reference.is_causal or choice.runs_encoders):
        return Obstacle(f"{job.candidate} is for none of the native runtimes", None, "unsupported")
    if not importlib.util.find_spec(choice.library):
        command = f"{sys.executable} -m pip install {choice.package}"
        return Obstacle(f"{choice.library} is not installed", f"run `{command}`", "no_runner")
    stored = sum(file.stat().st_size for file in files_of(job.candidate))
    weights = weight_bytes(reference.model) if choice.holds_floats else stored
    logits = 4 * windows.tokens.shape[1] * reference.head_size
    purpose = f"running {job.candidate} in {choice.name}"
    shortage = job.memory_shortage(weights + 2 * logits, purpose)
    return Obstacle(shortage, "raise that", "no_memory") if shortage else None


def load_native(job: Job, reference: Network, windows: Windows) -> Native | None:
    """None if the candidate is to be decoded into the reference's architecture."""
    assert job.candidate
    if job.runtime == NAME_OF_REFERENCE:
        return None
    with blaming_candidate("reading its config"):
        choice = _choice_for(job.candidate)
    obstacle = _obstacle(job, reference, windows, choice)
    if obstacle and job.runtime == "native":
        raise Error(obstacle.describe("use --runtime reference"), obstacle.code)
    if choice and obstacle:
        job.note(f"{choice.name} did not run it: {obstacle.describe()}")
    if obstacle or not choice:
        return None
    module = importlib.import_module(f"quantd.runner.{choice.module}")
    with blaming_candidate(choice.name):
        native: Native = module.Runtime(job, reference, windows.tokens.shape[1])
        _compare_tokens(job, native, windows.passages, reference)
    return native


def _compare_tokens(job: Job, native: Native, passages: list[Passage], reference: Network) -> None:
    saved = None
    for passage in passages:
        job.report(0)
        found = native.tokenize(passage)
        if found == passage.tokens:
            continue
        saved = saved or reference.checkpoint.tokenizer_as_saved()
        options = {"add_special_tokens": passage.adds_special, "verbose": False}
        if not saved or found != saved.encode(passage.text, **options):
            raise _difference(native, passage.tokens, found, reference)
    if saved:
        job.note(
            f"{native.name} splits the text as the reference's tokenizer.json does, and this "
            "transformers does not; both models were given the tokens of transformers"
        )


def _difference(
    native: Native, expected: list[int], found: list[int], reference: Network
) -> Finding:
    pairs = enumerate(zip(expected, found, strict=False))
    at = next(
        (at for at, (ours, theirs) in pairs if ours != theirs), min(len(found), len(expected))
    )
    text = reference.checkpoint.tokenizer().decode(expected[max(at - 2, 0) : at + 4])
    return Finding(
        "tokenizer_differs",
        f"at token {at:,} of the text, near {text!r}, {native.name} gives {found[at : at + 4]} "
        f"and the reference {expected[at : at + 4]}",
    )
