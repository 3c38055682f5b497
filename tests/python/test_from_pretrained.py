"""`quantd.from_pretrained`, beside transformers' own on the decompressed copy."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import quantd
from support import checkpoints, models, tiny
from support.daemon import BUILD
from support.tiny_tokenizers import AWKWARD

TOKENS = torch.tensor([[1, 17, 42, 99, 5, 63, 200, 7, 310, 11, 150, 23]])
CODECS = {
    "m.qz": ["lossless"],
    "trellis.qz": ["trellis", "--bits", 4],
    "m.gguf": ["q4_k_m"],
    "mlx": ["mlx"],
    "kgroup": ["kgroup"],
    "hct": ["hct-lossless"],
}
# Dense, tied, with transposed matrices, with experts, hybrid, with a vision tower, and an encoder.
TYPES = ["llama", "qwen3", "gpt2", "mixtral", "qwen3_next", "gemma3", "bert"]


@torch.no_grad()
def answer(model):
    return model(input_ids=TOKENS)[0]


def assert_as_decompressed(daemon, packed, model_class, **options):
    daemon.run("decompress", packed, "copy", "--force")
    expected, their_report = model_class.from_pretrained(
        "copy", output_loading_info=True, **options
    )
    found, report = quantd.from_pretrained(packed, output_loading_info=True, **options)
    assert (type(found), found.dtype, report) == (type(expected), expected.dtype, their_report)
    if "pooler" not in str(report):
        assert not any(report.values())
    assert torch.equal(answer(found), answer(expected))
    return found, expected


def change_config(folder, **changes):
    config = checkpoints.config_of(Path(folder)) | changes
    Path(folder, "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("output", CODECS)
def test_every_format_loads_as_its_decompressed_copy(daemon, llama, output):
    daemon.run("compress", llama, output, "--codec", *CODECS[output])
    for dtype in (None, "auto", torch.float16):
        found, expected = assert_as_decompressed(
            daemon, output, transformers.AutoModelForCausalLM, dtype=dtype
        )
    assert found.generation_config.eos_token_id == expected.generation_config.eos_token_id
    assert found.name_or_path == output
    ids = transformers.AutoTokenizer.from_pretrained(llama)(AWKWARD).input_ids
    assert quantd.load_tokenizer(output)(AWKWARD).input_ids == ids


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize("output", ["m.qz", "m.gguf", "mlx"])
def test_each_kind_of_model(daemon, saved, model_type, output):
    daemon.run("compress", saved(model_type), output, "--codec", *CODECS[output])
    is_text_alone = (model_type, output) == ("gemma3", "m.gguf")
    model_class = tiny.model_class("gemma3_text" if is_text_alone else model_type)
    assert_as_decompressed(daemon, output, model_class)


@pytest.mark.parametrize("output", ["m.qz", "trellis.qz", "m.gguf"])
def test_a_real_model(daemon, real_model, output):
    daemon.run("compress", real_model, output, "--codec", *CODECS[output])
    found, _ = assert_as_decompressed(daemon, output, transformers.AutoModelForCausalLM)
    if output == "m.qz":
        original = transformers.AutoModelForCausalLM.from_pretrained(real_model)
        assert torch.equal(answer(found), answer(original))
    tokenizer = quantd.load_tokenizer(output)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    assert "Paris" in tokenizer.decode(found.generate(**prompt, max_new_tokens=8)[0])


def test_layers_are_offloaded_to_disk(daemon, llama):
    daemon.run("compress", llama, "m.qz")
    in_memory = [
        "model.embed_tokens",
        "model.layers.0",
        "model.norm",
        "model.rotary_emb",
        "lm_head",
    ]
    places = {"model.layers.1": "disk"} | dict.fromkeys(in_memory, "cpu")
    if transformers.__version__.startswith("4."):
        with pytest.raises(quantd.Error, match="upgrade it, or leave offload_folder out"):
            quantd.from_pretrained("m.qz", device_map=places, offload_folder="offload")
        return
    model = quantd.from_pretrained("m.qz", device_map=places, offload_folder="offload")
    assert os.listdir("offload")
    assert torch.equal(answer(model), answer(quantd.from_pretrained("m.qz")))


def test_transformers_usual_arguments(daemon, llama):
    daemon.run("compress", llama, "m.qz")
    options = {
        "dtype": "float32",
        "device_map": "auto",
        "attn_implementation": "eager",
        "use_cache": False,
    }
    options |= {"low_cpu_mem_usage": True, "use_safetensors": True}
    model = quantd.from_pretrained(".", subfolder="m.qz", **options)
    assert (model.config._attn_implementation, model.config.use_cache) == ("eager", False)
    expected = transformers.AutoModelForCausalLM.from_pretrained(llama, **options)
    assert torch.equal(answer(model), answer(expected))

    head = transformers.AutoModelForSequenceClassification
    classifier, report = quantd.from_pretrained(
        "m.qz", head, num_labels=3, output_loading_info=True
    )
    assert (list(report["missing_keys"]), answer(classifier).shape) == (["score.weight"], (1, 3))
    shallow = transformers.AutoConfig.from_pretrained(llama, num_hidden_layers=1)
    assert len(quantd.from_pretrained("m.qz", config=shallow).model.layers) == 1
    with pytest.raises(TypeError, match="no_such_option"):
        quantd.from_pretrained("m.qz", no_such_option=1)


def test_one_file_takes_the_config_beside_it_or_that_which_is_given(daemon, llama):
    daemon.run("compress", Path(llama, "model.safetensors"), "model.qz")
    expected = answer(transformers.AutoModelForCausalLM.from_pretrained(llama))
    with pytest.raises(quantd.Error, match="has no config.json; copy the original model's beside"):
        quantd.from_pretrained("model.qz")
    assert torch.equal(answer(quantd.from_pretrained("model.qz", config=llama)), expected)
    shutil.copy(Path(llama, "config.json"), ".")
    assert torch.equal(answer(quantd.from_pretrained("model.qz")), expected)


def test_a_variant_and_a_subfolder_are_chosen_not_guessed(llama):
    other = {name: -values for name, values in checkpoints.stored(Path(llama)).items()}
    models.save(Path(llama, "model.fp16.safetensors"), other, {"format": "pt"})
    for variant in (None, "fp16"):
        expected = transformers.AutoModelForCausalLM.from_pretrained(llama, variant=variant)
        assert torch.equal(answer(quantd.from_pretrained(llama, variant=variant)), answer(expected))
    with pytest.raises(quantd.Error, match="no weights of the variant 'bf16'"):
        quantd.from_pretrained(llama, variant="bf16")
    for name in "ab":
        shutil.copytree(llama, Path("two", name))
    with pytest.raises(quantd.Error, match="several models, in a, b; choose one with subfolder="):
        quantd.from_pretrained("two")


def test_a_repository_comes_from_the_hub_s_cache(daemon, llama):
    commit, repository = "0" * 40, Path("cache/models--someone--packed")
    (repository / "refs").mkdir(parents=True)
    (repository / "snapshots").mkdir()
    (repository / "refs/main").write_text(commit)
    daemon.run("compress", llama, repository / "snapshots" / commit)
    expected = answer(quantd.from_pretrained(llama))
    for name in ("someone/packed", "hf://someone/packed", "hf://models/someone/packed@main/"):
        found = quantd.from_pretrained(name, cache_dir="cache", local_files_only=True)
        assert torch.equal(answer(found), expected)


def test_no_code_is_run_from_the_model_s_folder(llama):
    Path(llama, "own.py").write_text(f"open({os.path.abspath('ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    change_config(llama, auto_map=own, _attn_implementation_internal="someone/kernel")
    model = quantd.from_pretrained(llama, transformers.AutoModelForCausalLM, trust_remote_code=True)
    assert (type(model).__name__, model.config._attn_implementation) == ("LlamaForCausalLM", "sdpa")
    change_config(llama, model_type="own")
    with pytest.raises(quantd.Error, match="does not know the model type 'own'") as raised:
        quantd.from_pretrained(llama, trust_remote_code=True)
    assert raised.value.code == "unsupported" and not Path("ran").exists()


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_a_damaged_chunk_raises(daemon, saved, model_type):
    daemon.run("compress", saved(model_type), "m.qz")
    packed = Path("m.qz/model.safetensors.qz")
    data = bytearray(packed.read_bytes())
    data[len(data) // 3] ^= 1
    packed.write_bytes(data)
    with pytest.raises(quantd.Error, match="checksum mismatch"):
        quantd.from_pretrained("m.qz")


MEASURE = """
import pathlib, sys, quantd, torch
def memory(field):
    return int(pathlib.Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024
quantd.from_pretrained(sys.argv[1])
before = memory("VmRSS:")
model = quantd.from_pretrained("m.qz", dtype=getattr(torch, sys.argv[2]))
print((memory("VmHWM:") - before) / sum(each.nbytes for each in model.parameters()))
"""


def test_there_is_no_second_copy_even_where_experts_are_stacked(daemon, saved):
    """One of the six layers is there twice while it is stacked. A stack is over 32 MiB, as in real
    models, since malloc keeps smaller blocks that transformers has freed."""
    sizes = {"num_hidden_layers": 6, "num_local_experts": 16, "intermediate_size": 8200}
    with torch.device("meta"):
        model = tiny.model_class("mixtral").from_config(tiny.config_for("mixtral", **sizes))
    model = model.to(torch.bfloat16).to_empty(device="cpu")
    for tensor in model.state_dict().values():
        tensor.fill_(0.5)
    model.save_pretrained("large")
    daemon.run("compress", "large", "m.qz")
    shutil.rmtree("large")
    search = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    for dtype in ("bfloat16", "float32"):
        command = [sys.executable, "-c", MEASURE, saved("mixtral"), dtype]
        assert 0.95 < float(subprocess.check_output(command, env=search)) < 1.3
