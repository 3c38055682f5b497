"""A GGUF or an MLX checkpoint at a size on request, and a size that is shared by sensitivity."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from support import calibrations, checkpoints, ggufs, models

TENSORS = ggufs.llama_tensors(3)
WEIGHTS = sum(each.size for each in TENSORS.values())
MATRICES = [name for name, each in TENSORS.items() if each.ndim == 2]
TENDER, TOUGH = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up"))
OUTPUTS = {"gguf": "out.gguf", "mlx": "out", "trellis": "out.qz"}
SENSITIVITIES = dict.fromkeys(MATRICES, 1e-6) | {TENDER: 64e-6, TOUGH: 1e-6 / 8}


@functools.cache
def inputs():
    return {name: np.eye(TENSORS[name].shape[1]) for name in MATRICES}


@pytest.fixture
def llama():
    calibrations.save("c.safetensors", inputs(), 16, sensitivities=SENSITIVITIES)
    return ggufs.save_llama(Path("llama"), TENSORS, num_hidden_layers=3)


def command(codec, *options):
    return ["compress", "llama", OUTPUTS[codec], "--codec", codec, "--force", *options]


def size_of(codec):
    path = Path(OUTPUTS[codec])
    return sum(each.stat().st_size for each in [*path.glob("*.safetensors*")] or [path]) - sum(
        each.stat().st_size for each in path.glob("*.index.json")
    )


def divergence(rows):
    return sum(SENSITIVITIES[n] * rows[n]["elements"] * rows[n]["relative_mse"] for n in MATRICES)


@pytest.mark.parametrize("codec", ["gguf", "mlx"])
@pytest.mark.parametrize("calibration", [[], ["--calibration", "c.safetensors"]])
def test_it_is_never_over_and_within_a_hundredth(daemon, llama, codec, calibration):
    for bits in (2.9, 3.37, 4.2, 5.55, 7.3):
        asked = int(bits * WEIGHTS / 8)
        for target in (["--bits", bits], ["--size", asked]):
            job = daemon.json(*command(codec, *target, *calibration))
            assert 0.99 * asked <= size_of(codec) <= asked, target
    assert job["verdict"] == "pass"
    assert any("by rule" in note for note in job["summary"]["notes"]) == (not calibration)
    assert daemon.json("verify", llama, OUTPUTS[codec])["verdict"] == "pass"


@pytest.mark.parametrize(
    ("codec", "even"),
    [("gguf", ["q4_k"]), ("mlx", ["mlx"]), ("trellis", ["trellis", "--bits", 4.54])],
)
def test_sensitive_tensors_get_more_and_the_whole_loses_less(daemon, llama, codec, even):
    plain = daemon.results("compress", llama, OUTPUTS[codec], "--codec", *even)
    size = size_of(codec)
    rows = daemon.results(*command(codec, "--size", size, "--calibration", "c.safetensors"))
    assert 0.99 * size <= size_of(codec) <= size
    bits = {name: rows[name]["bits_per_weight"] for name in MATRICES}
    assert bits[TENDER] > np.median(list(bits.values())) + 1.5 > bits[TOUGH] + 2
    assert divergence(rows) < 0.4 * divergence(plain)


@pytest.mark.parametrize("codec", ["gguf", "mlx"])
def test_a_dry_run_shows_the_choice_and_its_recipe_gives_the_same_bytes(daemon, llama, codec):
    options = ["--bits", 4.2, "--keep", "*.0.self_attn.k_proj.*", "--calibration", "c.safetensors"]
    rows = daemon.results(*command(codec, *options))
    expected = models.digests(Path(OUTPUTS[codec]))
    choices = daemon.json(*command(codec, *options, "--dry-run"))["choices"]
    assert len(choices) == len(MATRICES) - 1
    for choice in choices:
        assert choice["stored_bytes"] == rows[choice["match"]]["stored_bytes"]
    assert sum(each["divergence"] for each in choices) == pytest.approx(divergence(rows), rel=0.05)

    shown = daemon.run(*command(codec, *options, "--dry-run", "--save-recipe", "r.yaml")).stdout
    assert re.search(r"model\.layers\.\*\.mlp\.gate_proj\.weight +\d+ +(i?q\d_|\d bits)", shown)
    assert "KL divergence of about" in shown
    # Other sensitivities change nothing, as the recipe has settled every tensor.
    calibrations.save("c.safetensors", inputs(), 16, sensitivities=dict.fromkeys(MATRICES, 1))
    again = ["compress", llama, OUTPUTS[codec], "--recipe", "r.yaml", "--force"]
    daemon.run(*again, "--calibration", "c.safetensors")
    assert models.digests(Path(OUTPUTS[codec])) == expected


def test_a_recipe_is_saved_only_from_a_dry_run_and_replaces_nothing(daemon, llama):
    job = ["compress", llama, "out.gguf", "--save-recipe", "llama/config.json", "--codec"]
    before = models.digests(llama)
    for rest, words in (
        (["gguf", "--bits", 4], "add --dry-run"),
        (["gguf", "--bits", 4, "--dry-run"], "add --force"),
        (["q4_k", "--dry-run"], "needs a choice"),
    ):
        assert words in daemon.run(*job, *rest, status=2).stderr
    assert models.digests(llama) == before and not Path("out.gguf").exists()


def test_rules_settle_their_tensors_and_the_rest_make_up_for_them(daemon, llama):
    Path("r.yaml").write_text(f"rules: [{{match: '{TOUGH}', type: q8_0}}]")
    daemon.run(*command("gguf", "--bits", 3.5, "--recipe", "r.yaml"))
    assert ggufs.types("out.gguf")["blk.1.ffn_up.weight"] == "Q8_0"
    assert size_of("gguf") <= 3.5 * WEIGHTS / 8
    Path("r.yaml").write_text(f"rules: [{{match: '{TOUGH}', bits: 8}}]")
    daemon.run(*command("mlx", "--bits", 3.5, "--group", 128, "--recipe", "r.yaml"))
    settings = checkpoints.config_of(Path("out"))["quantization"]
    assert settings[TOUGH.removesuffix(".weight")]["bits"] == 8
    assert {each["group_size"] for each in settings.values() if isinstance(each, dict)} == {128}
    assert size_of("mlx") <= 3.5 * WEIGHTS / 8


def test_split_files_fit_the_size_together(daemon, llama):
    daemon.run(*command("gguf", "--size", 900_000, "--split-size", 100_000))
    assert 891_000 <= sum(each.stat().st_size for each in Path().glob("out-*.gguf")) <= 900_000


@pytest.mark.parametrize("codec", ["gguf", "mlx"])
def test_a_size_beyond_the_types_is_refused_or_noted(daemon, refused, llama, codec):
    job = refused(*command(codec, "--size", 1000), code="invalid_request", words=["smallest"])
    smallest = int(re.search(r"possible is (\d+)", job["error"]["message"])[1])
    daemon.run(*command(codec, "--size", smallest))
    assert 0.99 * smallest <= size_of(codec) <= smallest
    job = daemon.json(*command(codec, "--size", "1GB"))
    assert any("no finer type" in note for note in job["summary"]["notes"])


@pytest.mark.parametrize("codec", ["gguf", "mlx"])
def test_tensors_that_must_be_kept_still_leave_it_within_the_size(daemon, codec):
    spoilt = {name: each.copy() for name, each in TENSORS.items()}
    spoilt[TENDER][:, 0], spoilt[TOUGH][:] = np.nan, 0
    ggufs.save_llama(Path("llama"), spoilt, num_hidden_layers=3)
    rows = daemon.results(*command(codec, "--bits", 4.5), status=None)
    assert rows[TENDER]["codec"] == "bf16" and rows[TOUGH]["bits_per_weight"] < 3
    assert 0.99 * 4.5 <= 8 * size_of(codec) / WEIGHTS <= 4.5


@pytest.mark.parametrize(
    ("codec", "options", "words"),
    [
        ("gguf", [], "needs --size"),
        ("gguf", ["--bits", 4, "--size", "1MB"], "not both"),
        ("gguf", ["--bits", 4, "--group", 32], "no group"),
        ("gguf", ["--bits", 4, "--recipe", "r.yaml"], "give a type"),
        ("mlx", ["--bits", 4, "--size", "1MB"], "not both"),
        ("mlx", ["--bits", 4.5, "--size", "1MB"], "not both"),
    ],
)
def test_what_is_no_size_is_refused(daemon, llama, codec, options, words):
    Path("r.yaml").write_text("rules: [{match: '*', bits: 4}]")
    assert words in daemon.run(*command(codec, *options), status=2).stderr
