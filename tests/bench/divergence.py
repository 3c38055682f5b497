"""What quantization does to a language model's next-token probabilities."""

from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.harness import Bench, remove
from support import corpus, models
from support.daemon import Daemon

LANGUAGE_MODELS = (models.REAL_MODELS[0], "openai-community/gpt2")
WINDOW = 512
# The King James Bible, which is in the public domain: story, law, poetry, proverbs and letters.
PASSAGES = (
    "gen37:1-45:28",
    "lev19:1-25:55",
    "job28:1-41:34",
    "prov10:1-20:30",
    "ru1:1-4:22",
    "eccl1:1-9:18",
    "acts21:1-28:31",
    "rom1:1-9:33",
)


def windows(model: Path, length: int = WINDOW, each: int = 2) -> list[torch.Tensor]:
    """So many from each passage. The defaults give 8,192 tokens."""
    tokenizer, found = AutoTokenizer.from_pretrained(model), []
    for passage in PASSAGES:
        tokens = tokenizer(
            corpus.verses(passage), return_tensors="pt", truncation=True, max_length=each * length
        ).input_ids
        found += tokens.view(each, 1, length)
    return found


@torch.inference_mode()
def log_probabilities(model: Path, texts: list[torch.Tensor]):
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for text in texts:
        yield network(text).logits[0].log_softmax(-1)


class Judge:
    def __init__(self, model: Path, texts: list[torch.Tensor] | None = None) -> None:
        self.texts = texts or windows(model)
        self.truth = list(log_probabilities(model, self.texts))

    def divergence(self, floats: Path) -> float:
        return self.divergence_of(log_probabilities(floats, self.texts))

    def divergence_of(self, predictions: Iterable[torch.Tensor]) -> float:
        pairs = zip(self.truth, predictions, strict=True)
        return sum(float((p.exp() * (p - q)).sum(-1).mean()) for p, q in pairs) / len(self.texts)


def divergence(bench: Bench) -> None:
    if not (found := models.fetch_real_model(LANGUAGE_MODELS)):
        print("SKIPPED: divergence needs a real language model")
        return
    judge, packed, plain = Judge(found[1]), bench.folder / "kl-packed", bench.folder / "kl-floats"

    def measure(*options: str) -> tuple[float, float]:
        job = daemon.json("compress", found[1], packed, *options, "--force")["job"]
        [(error,)] = daemon.sql(
            "SELECT sum(relative_mse * elements) / sum(elements) FROM results "
            "WHERE job_id = ? AND mse > 0",
            job,
        )
        daemon.run("decompress", packed, plain, "--dtype", "f32", "--force")
        return judge.divergence(plain), error

    with Daemon(bench.folder) as daemon:
        for codec in ("mlx", "kgroup"):
            ours, theirs = measure("--codec", codec), measure("--codec", codec, "--plain")
            figures = "{:.4f} nats at relative MSE {:.2e}, --plain {:.4f} at {:.2e}".format(
                *ours, *theirs
            )
            bench.report(
                f"KL divergence over --plain's, {codec} at 4 bits",
                figures,
                ours[0] / theirs[0],
            )
    remove(packed)
    remove(plain)
