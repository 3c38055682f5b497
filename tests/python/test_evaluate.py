"""The runner's evaluation, beside a plain transformers loop."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import quantd
from quantd.runner import divergence, in_transformers, network, onednn
from quantd.runner.evaluate import check_reference, evaluate
from support import checkpoints, models, plain_loop, tiny, tiny_tokenizers

LANGUAGE_MODELS = [name for name in tiny.ALL_TYPES if name != "bert"]
# Their layers share keys and values.
NOT_RESUMED_BY_LAYER = {"gemma4", "gemma4_text"}


def changed_copy(source, name, change):
    """`change` takes a tensor's name and its values as floats."""
    shutil.copytree(source, name)
    tensors = {
        key: change(key, values.astype(np.float32)).astype(values.dtype)
        for key, values in checkpoints.stored(Path(source)).items()
    }
    models.save(Path(name, "model.safetensors"), tensors, {"format": "pt"})
    return Path(name)


def noisy_copy(source, name="noisy", only="", share=0.05):
    random = np.random.default_rng(0)

    def change(key, values):
        is_wanted = values.ndim > 1 and only in key
        return values + is_wanted * share * values.std() * random.normal(size=values.shape)

    return changed_copy(source, name, change)


def assert_as_plain_loop(found, reference, candidate, tokens=640, context=160):
    pair = map(plain_loop.load, (reference, candidate))
    expected = plain_loop.figures(*pair, plain_loop.windows(reference, tokens, context))
    assert expected["kl_mean"] > 1e-5
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("model_type", LANGUAGE_MODELS)
def test_each_type_gives_the_plain_loop_s_figures_after_an_interruption(
    run_twice, saved, model_type
):
    reference, candidate = saved(model_type), noisy_copy(saved(model_type))
    answer = run_twice(evaluate, reference, candidate=candidate)
    assert_as_plain_loop(answer["evaluation"], reference, candidate)
    went_on = ["it went on from layer 1, where it had stopped"]
    assert answer["notes"] == ([] if model_type in NOT_RESUMED_BY_LAYER else went_on)
    depth = tiny.config_for(model_type).get_text_config().num_hidden_layers
    assert [error > 0 for error in answer["evaluation"]["layer_errors"]] == [True] * depth


@pytest.mark.parametrize("saves", [2, 3, 4])
def test_every_step_goes_on_to_the_same_bits(run_here, run_twice, saved, saves):
    options = {"candidate": noisy_copy(saved("llama")), "tokens": 4800}
    expected = run_here(evaluate, saved("llama"), **options)["evaluation"]
    assert run_twice(evaluate, saved("llama"), saves, **options)["evaluation"] == expected


@pytest.mark.parametrize("model_type", ["llama", "mixtral", "gemma2", "qwen3_next"])
def test_a_model_against_itself_gives_zero(daemon, run_here, saved, model_type):
    daemon.run("compress", saved(model_type), "m.qz")
    answer = run_here(evaluate, saved(model_type), candidate="m.qz", max_kl=0)
    found = answer["evaluation"]
    assert (found["kl_max"], found["top1_agreement"], answer["findings"]) == (0, 1, [])
    assert found["candidate_perplexity"] == found["reference_perplexity"]
    assert set(found["layer_errors"]) == {0}


@pytest.mark.parametrize("model_type", ["llama", "gpt_oss", "gemma3"])
@pytest.mark.parametrize("codec", ["q4_k_m", "mlx", "trellis"])
def test_any_format_on_either_side(daemon, run_here, saved, model_type, codec):
    daemon.run(
        "compress",
        saved(model_type),
        "packed",
        "--codec",
        codec,
        *["--bits", 4] * (codec == "trellis"),
    )
    daemon.run("decompress", "packed", "floats", "--dtype", "f32")
    found = run_here(evaluate, saved(model_type), candidate="packed")["evaluation"]
    assert_as_plain_loop(found, saved(model_type), "floats")
    assert run_here(evaluate, "packed", candidate="floats")["evaluation"]["kl_mean"] < 1e-4


def test_logits_come_in_tiles_of_the_vocabulary(monkeypatch):
    torch.manual_seed(0)
    ours = torch.randn(40, 1000) * 8
    theirs, windows = ours + torch.randn(40, 1000), torch.randint(1000, (2, 20))
    monkeypatch.setattr(divergence, "LOGITS_IN_TILE", 40 * 300)
    sides = [lambda span, side=side: side[:, span].clone() for side in (ours, theirs)]
    found = divergence.summary_of_logits(divergence.compare_logits(*sides, windows, 1000))
    rows = [iter(side.view(2, 1, 20, 1000)) for side in (ours, theirs)]
    pair = [lambda input_ids, each=each: [next(each)] for each in rows]
    assert found == pytest.approx(plain_loop.figures(*pair, windows), rel=1e-5)


@pytest.mark.parametrize(("heads", "key_heads", "length"), [(4, 4, 129), (6, 2, 300)])
def test_attention_is_pytorch_s(heads, key_heads, length):
    torch.manual_seed(0)
    query, key = torch.randn(2, heads, length, 32), torch.randn(2, key_heads, length, 32)
    value = torch.randn(2, key_heads, length, 48)
    expected = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=1, enable_gqa=True
    )
    torch.testing.assert_close(
        onednn.causal_attention(query, key, value), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("layer", [0, 11, 29])
def test_one_bad_layer_of_a_real_model_stands_out(daemon, run_here, real_model, layer):
    recipe = {"codec": "mlx", "bits": 6, "rules": [{"match": f"*.layers.{layer}.*", "bits": 3}]}
    quantd.compress(real_model, "spoilt", recipe=recipe, socket=daemon.socket)
    found = run_here(evaluate, real_model, candidate="spoilt", tokens=128, context=128)
    errors = found["evaluation"]["layer_errors"]
    assert errors.pop(layer) > 5 * max(errors)


def test_a_layer_that_keeps_state_runs_one_batch_at_a_time(run_here, saved, monkeypatch):
    mlp = transformers.models.llama.modeling_llama.LlamaMLP
    forward = mlp.forward

    def through_itself(self, hidden):
        self.kept = hidden
        time.sleep(0.02)
        return forward(self, self.kept)

    monkeypatch.setattr(mlp, "forward", through_itself)
    candidate = noisy_copy(saved("llama"))
    found = run_here(evaluate, saved("llama"), candidate=candidate)["evaluation"]
    assert_as_plain_loop(found, saved("llama"), candidate)


def test_a_model_whose_layers_are_not_found_runs_whole(run_here, saved, monkeypatch):
    monkeypatch.setattr(network, "_layers_in", lambda *_: [])
    candidate = noisy_copy(saved("llama"))
    answer = run_here(evaluate, saved("llama"), candidate=candidate)
    assert_as_plain_loop(answer["evaluation"], saved("llama"), candidate)
    assert answer["evaluation"]["layer_errors"] == [] and "no plain chain" in answer["notes"][0]
    with pytest.raises(quantd.Error, match="whole, as its layers .* memory_mib allows 2.1 MB"):
        run_here(evaluate, saved("llama"), candidate=candidate, memory_bytes=2 << 20)


@pytest.mark.parametrize("runtime", ["reference", "native"])
def test_an_encoder_is_compared_by_its_last_hidden_states(run_here, saved, runtime):
    reference, candidate = saved("bert"), noisy_copy(saved("bert"))
    tokens = plain_loop.windows(reference, 640, 160)
    states = [plain_loop.outputs(plain_loop.load(each), tokens) for each in (reference, candidate)]
    expected = float(torch.cosine_similarity(*states, -1).mean())
    answer = run_here(evaluate, reference, candidate=candidate, runtime=runtime, min_cosine=0.9999)
    assert 1 - answer["evaluation"]["hidden_cosine"] == pytest.approx(1 - expected, rel=0.005)
    assert "kl_mean" not in answer["evaluation"]
    assert "is under the gate of 0.9999" in answer["findings"][0]["detail"]
    for options, words in (({"max_kl": 1}, "predicts no tokens"), ({"text": None}, "give --text")):
        with pytest.raises(quantd.Error, match=words):
            run_here(evaluate, reference, candidate=candidate, **options)


def test_what_is_no_language_model_or_encoder_is_refused(run_here):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained("vit")
    transformers.T5Model(
        transformers.T5Config(d_model=32, num_layers=1, vocab_size=64)
    ).save_pretrained("t5")
    for name in ("vit", "t5"):
        with pytest.raises(quantd.Error, match="only causal language models and encoders"):
            run_here(evaluate, name, candidate=name)


def without(source, unwanted):
    tensors = checkpoints.stored(Path(shutil.copytree(source, "lacking")))
    models.save(
        Path("lacking/model.safetensors"),
        {k: v for k, v in tensors.items() if unwanted not in k},
        {"format": "pt"},
    )
    return "lacking"


@pytest.mark.parametrize("runtime", ["reference", "native"])
@pytest.mark.parametrize("name", ["layers.1.mlp.up_proj", "layers.0.input_layernorm", "lm_head"])
def test_a_missing_weight_is_never_made_up(run_here, saved, runtime, name):
    answer = run_here(
        evaluate, saved("llama"), candidate=without(saved("llama"), name), runtime=runtime
    )
    [finding] = answer["findings"]
    assert finding["diagnosis"] == "does_not_load" and name in finding["detail"]
    with pytest.raises(quantd.Error, match=f"has no weight .*{name}"):
        run_here(evaluate, "lacking", candidate=saved("llama"))


@pytest.mark.parametrize(
    ("change", "diagnosis", "words"),
    [
        (lambda values: values * np.nan, "non_finite", "first in layer 1"),
        (lambda values: values[:-1], "does_not_load", "size mismatch"),
        (lambda values: values * 50, "diverges", "answers quite differently"),
    ],
)
def test_a_broken_candidate_does_not_pass(run_here, real_model, saved, change, diagnosis, words):
    source = real_model if diagnosis == "diverges" else saved("llama")
    broken = changed_copy(
        source,
        "broken",
        lambda key, values: change(values) if "layers.1.mlp.down" in key else values,
    )
    [finding] = run_here(evaluate, source, candidate=broken, tokens=160)["findings"]
    assert finding["diagnosis"] == diagnosis and words in finding["detail"]


def test_a_damaged_chunk_is_the_candidate_s_fault(daemon, run_here, saved):
    daemon.run("compress", saved("llama"), "m.qz")
    data = bytearray(Path("m.qz/model.safetensors.qz").read_bytes())
    data[len(data) // 2] ^= 1
    Path("m.qz/model.safetensors.qz").write_bytes(data)
    [finding] = run_here(evaluate, saved("llama"), candidate="m.qz")["findings"]
    assert finding["diagnosis"] == "corrupt" and "checksum mismatch" in finding["detail"]


def test_the_reference_is_cached_by_model_and_text_within_a_size(run_here, saved):
    candidate = noisy_copy(saved("llama"))

    def run(reference="llama", **options):
        options = {"candidate": candidate, "cache_bytes": 2_500_000} | options
        found = run_here(evaluate, saved(reference), **options)["evaluation"]
        return found.pop("reference_was_cached"), found

    was_cached, first = run()
    assert (was_cached, run()) == (False, (True, first))
    assert not run("mistral")[0]
    assert run()[0]
    # Two entries fit, so this one drops that which was used longest ago.
    assert not run(tokens=800)[0]
    assert run()[0] and not run("mistral")[0]


def test_with_no_text_the_model_writes_the_same_one_each_time(run_here, saved):
    options = {"candidate": noisy_copy(saved("llama")), "text": None, "tokens": 128, "context": 32}
    first, second = (run_here(evaluate, saved("llama"), **options) for _ in range(2))
    assert first == second and first["notes"] == ["no --text was given, so the model wrote its own"]
    on_text = run_here(evaluate, saved("llama"), **options | {"text": plain_loop.TEXT})
    perplexities = [each["evaluation"]["reference_perplexity"] for each in (first, on_text)]
    assert 10 < perplexities[0] < perplexities[1] / 1.5
    with pytest.raises(quantd.Error, match="whole, to write a text, .* or give --text"):
        run_here(evaluate, saved("llama"), memory_bytes=2 << 20, **options)


def test_json_lines_of_texts_and_chats(run_here, real_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
    story = "Once upon a time\u2028there was a text.\n"
    records = [{"text": story}, {"messages": chat}, {"text": ""}]
    Path("t.jsonl").write_text(
        "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in records), "utf-8-sig"
    )
    Path("t.txt").write_text(
        story + tokenizer.apply_chat_template(chat, tokenize=False), newline="\r\n"
    )
    options = {"candidate": real_model, "context": 48, "tokens": None}
    found = [run_here(evaluate, real_model, text=name, **options) for name in ("t.jsonl", "t.txt")]
    assert found[0] == found[1] and found[0]["evaluation"]["tokens"] == 48


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"text": "short.txt"}, r"short.txt: its \d+ tokens do not fill one window of 160"),
        ({"text": "chat.jsonl"}, "chat.jsonl: the model's chat template does not take"),
        ({"tokens": 100}, "--tokens 100 is less than a window of 160"),
        ({"context": 513, "tokens": 513}, "512 positions at most; lower --context"),
        ({"min_cosine": 0.9}, "--min-cosine is for encoders"),
        ({"memory_bytes": 1 << 20}, "a layer at a time takes"),
        ({"memory_bytes": 1 << 20, "text": None}, "to write a text, takes"),
    ],
)
@pytest.mark.parametrize("task", [check_reference, evaluate])
def test_what_cannot_be_run_is_refused(run_here, llama, task, options, words):
    Path("short.txt").write_text("Too few.")
    Path("chat.jsonl").write_text('{"messages": [{"role": "user", "content": "Hi"}]}')
    Path(llama, "chat_template.jinja").write_text("{{ raise_exception('no chats') }}")
    with pytest.raises(quantd.Error, match=words):
        run_here(task, llama, candidate=llama, **options)


def test_a_text_needs_a_tokenizer(run_here):
    tiny.save("llama", Path("bare"))
    with pytest.raises(quantd.Error, match="bare has no tokenizer"):
        run_here(evaluate, "bare", candidate="bare")
    found = run_here(
        evaluate, "bare", candidate="bare", text=None, context=16, tokens=16, runtime="native"
    )
    assert found["evaluation"]["kl_max"] < 1e-5


@pytest.fixture
def too_many_shapes():
    """As if the model had more than PyTorch will compile a function for."""
    with torch._dynamo.config.patch(recompile_limit=0):
        yield


@pytest.mark.usefixtures("too_many_shapes")
@pytest.mark.parametrize(
    ("codec", "runtime"), [("kgroup", "transformers"), ("nvfp4", "transformers"), ("mlx", "mlx-lm")]
)
def test_a_folder_runs_in_its_own_runtime(daemon, run_here, saved, codec, runtime):
    daemon.run("compress", saved("llama"), "packed", "--codec", codec)
    native, decoded = (
        run_here(evaluate, saved("llama"), candidate="packed", runtime=each)["evaluation"]
        for each in ("auto", "reference")
    )
    assert (native["runtime"], native["layer_errors"]) == (runtime, [])
    assert native["kl_mean"] == pytest.approx(decoded["kl_mean"], rel=0.03)
    tiny_tokenizers.save("qwen3", Path("packed"))
    [finding] = run_here(evaluate, saved("llama"), candidate="packed", runtime="native")["findings"]
    assert finding["diagnosis"] == "tokenizer_differs" and f"{runtime} gives [" in finding["detail"]


def test_a_runtime_may_follow_tokenizer_json_where_transformers_does_not(
    run_here, llama, monkeypatch
):
    """transformers 5 builds this class's splitter itself. llama.cpp reads the file's."""
    settings = Path(llama, "tokenizer_config.json")
    named = {"tokenizer_class": "GPT2Tokenizer"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | named))
    saved = tokenizers.Tokenizer.from_file(f"{llama}/tokenizer.json")
    steps = tokenizers.pre_tokenizers
    saved.pre_tokenizer = steps.Sequence([steps.Split("e", "isolated"), saved.pre_tokenizer])
    saved.save(f"{llama}/tokenizer.json")
    monkeypatch.setattr(
        in_transformers.FolderTokenizer, "tokenize", lambda _, text: saved.encode(text.text).ids
    )
    answer = run_here(evaluate, llama, candidate=llama, runtime="native")
    assert not answer["findings"]
    is_noted = any("tokenizer.json does" in note for note in answer["notes"])
    assert is_noted == (not transformers.__version__.startswith("4."))


def test_auto_runs_by_layer_what_does_not_fit_whole(run_here, llama):
    options = {"candidate": llama, "tokens": 160, "memory_bytes": 2 << 20}
    answer = run_here(evaluate, llama, runtime="auto", **options)
    assert answer["evaluation"]["runtime"] == "reference"
    assert answer["notes"][0].startswith("transformers did not run it: running")
    with pytest.raises(quantd.Error, match="raise that, or use --runtime reference"):
        run_here(evaluate, llama, runtime="native", **options)


@pytest.mark.parametrize("codec", ["kgroup", "mlx"])
def test_no_code_of_a_candidate_is_run(daemon, run_here, saved, codec):
    daemon.run("compress", saved("llama"), "packed", "--codec", codec)
    Path("packed/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    code = {
        "auto_map": {"AutoConfig": "own.C", "AutoTokenizer": ["own.T", None]},
        "model_file": "own.py",
    }
    for file in (Path("packed/config.json"), Path("packed/tokenizer_config.json")):
        file.write_text(json.dumps(json.loads(file.read_text()) | code))
    assert not run_here(evaluate, saved("llama"), candidate="packed", runtime="native")["findings"]
    assert not Path("ran").exists()


@pytest.fixture
def llama_cpp():
    return pytest.importorskip(
        "llama_cpp", reason="NO llama-cpp-python: only the other environment has it"
    )


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "bert"])
def test_a_gguf_runs_in_llama_cpp(daemon, run_here, saved, llama_cpp, model_type):
    candidate = noisy_copy(saved(model_type))
    Path("split").mkdir()
    daemon.run("compress", candidate, "split/m.gguf", "--codec", "f32", "--split-size", "1MB")
    native, plain = (
        run_here(evaluate, saved(model_type), candidate=each, runtime="native")["evaluation"]
        for each in ("split", candidate)
    )
    assert native["runtime"] == "llama.cpp"
    loss = (
        (lambda found: 1 - found["hidden_cosine"])
        if model_type == "bert"
        else (lambda found: found["kl_mean"])
    )
    assert loss(native) == pytest.approx(loss(plain), rel=0.01)


def test_a_gguf_fails_with_llama_cpp_s_own_words(daemon, run_here, saved, llama_cpp):
    daemon.run("compress", saved("llama"), "m.gguf", "--codec", "f32")
    Path("m.gguf").write_bytes(
        Path("m.gguf").read_bytes().replace(b"blk.1.ffn_up", b"blk.1.ffn_uP")
    )
    [finding] = run_here(evaluate, saved("llama"), candidate="m.gguf", runtime="auto")["findings"]
    assert finding["diagnosis"] == "does_not_load"
    assert "llama.cpp says" in finding["detail"] and "blk.1.ffn_up.weight" in finding["detail"]
