"""quantize and convert, and the refusals that tell a newcomer what to type instead."""

import re
import subprocess
from pathlib import Path

import pytest

from support import ggufs, models
from support.daemon import QCTL


@pytest.fixture
def codecs_for(daemon):
    codecs = daemon.json("formats")["codecs"]
    return lambda *words: {c["name"] for c in codecs if any(word in c["for"] for word in words)}


def listed(job):
    lists = re.findall(r"of: ([^;]+)", job["error"]["message"])
    return {name for names in lists for name in names.split(", ")}


@pytest.mark.parametrize("command", ["quantize", "convert"])
def test_they_record_what_compress_does(daemon, model, command):
    Path("r.yaml").write_text("codec: tq4")
    expected = daemon.json("compress", model, "compress.qz", "--codec", "tq4")
    job = daemon.json(command, model, "flag.qz", "--codec", "tq4")
    assert (job["kind"], job["options"]) == ("compress", expected["options"])
    daemon.run(command, model, "recipe.qz", "--recipe", "r.yaml")
    daemon.run(command, model, "parts.qz", "--codec", "tq4", "--part", "1/1", "--parts", "parts")
    assert daemon.json("assemble", "parts")["kind"] == "compress"
    assert len({Path(f"{n}.qz").read_bytes() for n in ("compress", "flag", "recipe", "parts")}) == 1
    script = daemon.run(
        "slurm", "--tasks=2", "--print", "--", command, model, "o.qz", "--codec=tq4"
    )
    assert f" {command} {model.absolute()} " in script.stdout


def test_they_insist_on_a_codec_everywhere(daemon, refused, model):
    Path("r.yaml").write_text("rules: []")
    for before, after in [
        ([], []),
        ([], ["--dry-run"]),
        ([], ["--recipe", "r.yaml"]),
        ([], ["--part", "1/1", "--parts", "parts"]),
        (["slurm", "--tasks=2", "--print", "--"], []),
    ]:
        arguments = [*before, "quantize", model, "out.qz", *after, "--json"]
        refused(*arguments, code="invalid_request", words=["quantize needs a codec", "trellis"])


@pytest.mark.parametrize(
    ("name", "runtimes"),
    [
        ("x.gguf", ["llama.cpp"]),
        ("x.GGUF", ["llama.cpp"]),
        ("x.hct", ["abaddon"]),
        ("x.safetensors", ["mlx", "vLLM", "transformers"]),
    ],
)
def test_a_name_with_no_codec_gets_the_codecs_that_fit(refused, model, codecs_for, name, runtimes):
    for command in ("compress", "convert"):
        job = refused(command, model, name, code="invalid_request", words=[name])
        assert listed(job) == codecs_for(*runtimes) != set()


def test_a_codec_that_does_not_fit_the_name_gets_both_remedies(refused, model, codecs_for):
    for name, codec, runtime in [("x.qz", "q4_k_m", "quantd"), ("x.gguf", "trellis", "llama.cpp")]:
        arguments = ["compress", model, name, "--codec", codec]
        job = refused(*arguments, code="invalid_request", words=["change the suffix"])
        assert listed(job) == codecs_for(runtime) != set()


def test_a_gguf_is_still_packed_and_restored_with_no_codec(daemon):
    source = ggufs.save(Path("m.gguf"), {"w": models.gaussian(4, 32, dtype="float32")})
    daemon.run("compress", source, "m.gguf.qz")
    daemon.run("decompress", "m.gguf.qz", "back.gguf")
    assert Path("back.gguf").read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        "compress model.safetensors -",
        "quantize model.safetensors - --codec mlx",
        "decompress model.safetensors -",
        "calibrate model.safetensors -",
        "report -o -",
        "report --output=-",
        "compress model.safetensors m.gguf --codec gguf --bits 5 --dry-run --save-recipe -",
        "verify model.safetensors model.safetensors --part 1/1 --parts -",
        "slurm --tasks 2 --print --parts - -- verify model.safetensors model.safetensors",
        "slurm --tasks 2 --print -- compress model.safetensors -",
    ],
)
def test_a_dash_is_no_output(daemon, model, arguments):
    assert "./-" in daemon.run(*arguments.split(), status=2).stderr
    assert list(Path().iterdir()) == [model]


def test_a_file_can_still_be_named_dash(daemon, model):
    daemon.run("compress", model, "./-")
    daemon.run("verify", model, "-")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("quantise", 'mean "quantize"'),
        ("quant", 'mean "quantize"'),
        ("covnert", 'mean "convert"'),
        ("dequantize", 'mean "decompress"'),
        ("ls", 'mean "jobs"'),
        ("upload", "`qctl --help` lists them"),
        ("convert a b --outtype f16", "mean --codec"),
        ("verify a b --outtype f16", "`qctl verify --help` lists them"),
        ("quantize a b.gguf Q4_K_M", "write --codec Q4_K_M"),
        ("convert a -o b.gguf", "write `qctl convert SRC DST`"),
        ("check https://example.org/org/name", "hf://ORG/NAME"),
        ("quantize a b --codec q4km", "nearest is q4_k_m;"),
        ("quantize a b --codec Q5-K-S", "nearest is q5_k_s;"),
        ("quantize a b --codec fp16", "nearest is f16;"),
        ("quantize a b --codec awq", 'no codec "awq"; use one of'),
    ],
)
def test_a_suggestion_is_near_or_is_not_made(daemon, arguments, advice):
    assert advice in daemon.run(*arguments.split(), status=2).stderr


def test_a_bare_name_of_a_cached_model_gets_its_prefix(daemon, refused, model, monkeypatch):
    Path("cache/models--org--name/snapshots/main").mkdir(parents=True)
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("cache").absolute()))
    refused("check", "org/name", code="not_found", words=["write hf://org/name"])
    assert "hf://" not in refused("check", "org/other", code="not_found")["error"]["message"]
    Path("org").mkdir()
    daemon.run("check", model.rename("org/name"))


def test_completion_goes_on_into_the_command_that_slurm_wraps():
    def complete(*words):
        return subprocess.check_output([QCTL, "--complete", "slurm", *words], text=True).split()

    assert complete("--ta") == ["--tasks"]
    assert complete("--", "quan") == ["quantize"]
    assert complete("--", "quantize", "--cod") == ["--codec"]
