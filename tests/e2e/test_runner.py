"""The daemon's side of running a model. tests/python has the runner itself."""

import json
import os
import signal
import sys
from pathlib import Path

import gguf
import jsonschema
import numpy as np
import pytest

from support import checkpoints, models
from support.daemon import Daemon, eventually, has_ended
from support.mocking import EVALUATION, mocked_daemon, script
from support.schema import SCHEMA

DIVERGES = {"diagnosis": "diverges", "detail": "too far", "warns": False}


@pytest.fixture
def mocked(tmp_path_factory):
    with mocked_daemon(tmp_path_factory.mktemp("mock")) as running:
        yield running
        assert not list((running.state / "journals").iterdir())


def await_runner(gate="go"):
    waiting = Path(f"{gate}.waiting")
    eventually(waiting.exists, "the runner")
    processes = [int(word) for word in waiting.read_text().split()]
    waiting.unlink()
    return processes


def await_end(processes):
    eventually(lambda: all(map(has_ended, processes)), "the runner and its child to end")


def test_an_evaluation_is_in_the_summary_and_the_views(mocked, model):
    arguments = script(print="a greeting", describe=Path("request"))
    job = mocked.json("evaluate", model, model, *arguments, "--tokens", 1024, "--max-kl", 0.1)
    jsonschema.validate(job, {"$defs": SCHEMA["$defs"], "$ref": "#/$defs/job"})
    assert (job["verdict"], job["summary"]["evaluation"]) == ("pass", EVALUATION)
    request = json.loads(Path("request").read_text())
    assert (request["tokens"], request["max_kl"], request["threads"]) == (1024, 0.1, 2)
    assert request["candidate"] == {model.name: model.stat().st_size}

    mocked.run("verify", model, model)
    row = EVALUATION | {"job_id": 1, "hidden_cosine": None}
    errors = row.pop("layer_errors")
    assert mocked.json("query", "SELECT * FROM evaluations") == [row]
    assert mocked.json("query", "SELECT * FROM layer_errors") == [
        {"job_id": 1, "layer": layer, "relative_mse": error} for layer, error in enumerate(errors)
    ]
    printed = mocked.run("show", 1).stdout
    assert "0.05 +/- 0.002, 99th percentile 0.3, maximum 1.5" in printed
    assert "1 adds a relative MSE of 3.00e-02, and the others 1.50e-04" in printed
    mocked.run("rm", 1)
    assert mocked.sql("SELECT job_id FROM evaluations UNION SELECT job_id FROM layer_errors") == []


@pytest.mark.parametrize(
    ("warns", "flags", "status"), [(False, [], 1), (True, [], 0), (True, ["--strict"], 1)]
)
def test_a_finding_is_a_result(mocked, model, warns, flags, status):
    arguments = script(findings=[DIVERGES | {"warns": warns}])
    [row] = mocked.results("evaluate", model, model, *arguments, *flags, status=status).values()
    assert (row["file"], row["diagnosis"], row["detail"]) == (model.name, "diverges", "too far")


@pytest.mark.parametrize("options", [[], ["--codec", "kgroup"]])
def test_compress_publishes_only_what_passes(mocked, model, options):
    command = ["compress", model, "out", *options, "--max-kl", 0.1]
    mocked.run(*command, *script(describe=Path("request")))
    written, seen = (
        models.digests(Path("out")),
        json.loads(Path("request").read_text())["candidate"],
    )
    assert seen == {
        file.name: file.stat().st_size
        for file in [Path("out"), *Path("out").glob("*")]
        if file.is_file()
    }
    before = set(os.listdir())
    job = mocked.json(*command, *script(findings=[DIVERGES]), "--force", status=1)
    assert job["summary"]["evaluation"] and "output_bytes" not in job["summary"]
    assert (models.digests(Path("out")), set(os.listdir())) == (written, before)


def test_parts_are_evaluated_when_they_are_assembled(mocked, model):
    command = ["compress", model, "m.qz", "--max-kl", 0.1, *script(findings=[DIVERGES])]
    for part in ("1/2", "2/2"):
        mocked.run(*command, "--part", part, "--parts", "parts")
    assert mocked.json("assemble", "parts", status=1)["summary"]["diagnoses"]["diverges"] == 1
    assert not Path("m.qz").exists()


@pytest.mark.parametrize(
    ("steps", "code", "words"),
    [
        (
            {"complain": "noise\nGGML_ASSERT failed", "signal": "SIGABRT"},
            "crashed",
            "SIGABRT; its last words were: GGML_ASSERT failed",
        ),
        ({"signal": "SIGKILL"}, "no_memory", "when memory runs out"),
        ({"print": '{"answer": ', "exit": 3}, "crashed", "ended with status 3"),
        ({"exit": 0}, "crashed", "ended with status 0"),
        (
            {"error": {"code": "unsupported", "message": "no such type"}},
            "unsupported",
            "no such type",
        ),
    ],
)
def test_a_runner_s_end_fails_its_job_with_the_cause(mocked, model, steps, code, words):
    error = mocked.json("calibrate", model, "c", *script(**steps), status=2)["error"]
    assert error["code"] == code and words in error["message"]
    assert sorted(os.listdir()) == [model.name, "steps"]
    mocked.run("evaluate", model, model, *script())


def test_a_runner_that_hangs_is_given_up(tmp_path, model):
    with mocked_daemon(tmp_path, runner_patience_seconds=2) as own:
        own.run("evaluate", model, model, *script(wait_for=Path("go")), "--detach")
        processes = await_runner()
        os.kill(processes[0], signal.SIGSTOP)
        assert "got no further in 2 seconds" in own.json("wait", status=2)["error"]["message"]
        await_end(processes)


def test_pausing_killing_and_restarting_keep_its_work_and_leave_no_process(mocked, model):
    mocked.run(
        "compress",
        model,
        "m.qz",
        "--max-kl",
        1,
        *script(wait_for=Path("go"), describe=Path("request")),
        "--detach",
    )
    processes = await_runner()
    eventually(
        lambda: (job := mocked.json("show"))["bytes_done"] > 0.7 * job["bytes_total"], "progress"
    )
    mocked.run("pause")
    await_end(processes)
    mocked.run("resume")
    processes = await_runner()
    os.kill(processes[0], signal.SIGSTOP)
    mocked.kill()
    await_end(processes)
    mocked.start()
    os.kill(await_runner()[0], signal.SIGTERM)  # as systemd does
    mocked.stop()
    assert not Path("m.qz").exists()
    Path("go").touch()
    mocked.start()
    assert mocked.json("wait", 1)["summary"]["processed_bytes"] == 0
    assert json.loads(Path("request").read_text())["starts"] == 4
    mocked.run("verify", model, "m.qz")


def test_cancelling_leaves_nothing(mocked, model):
    mocked.run("calibrate", model, "c.gguf", *script(wait_for=Path("go")), "--detach")
    processes = await_runner()
    mocked.run("cancel", 1)
    await_end(processes)
    assert sorted(os.listdir()) == [model.name, "steps"]


def test_a_source_that_changes_fails_the_job_or_starts_it_over(mocked, model):
    mocked.run(
        "evaluate", model, model, *script(wait_for=Path("go"), describe=Path("request")), "--detach"
    )
    await_runner()
    mocked.run("pause")
    model.touch()
    mocked.run("resume")
    await_runner()
    model.touch()
    Path("go").touch()
    assert mocked.json("wait", status=2)["error"]["code"] == "source_changed"
    assert json.loads(Path("request").read_text())["starts"] == 1


def test_one_runner_works_at_a_time_and_gives_way(mocked, model):
    def submit(gate, priority):
        mocked.run(
            "evaluate",
            model,
            model,
            *script(f"{gate}.steps", wait_for=Path(gate)),
            "--detach",
            "--priority",
            priority,
        )

    def states():
        return [job["state"] for job in mocked.json("jobs")]

    submit("first", 0)
    first = await_runner("first")
    submit("second", 0)
    mocked.run("check", model)
    assert states() == ["running", "queued", "done"] and not has_ended(first[0])
    submit("urgent", 5)
    await_runner("urgent")
    assert states() == ["queued", "queued", "done", "running"] and has_ended(first[0])
    for gate in ("first", "second", "urgent"):
        Path(gate).touch()
    mocked.run("wait", 1, 2, 4)


def test_the_runner_reads_the_files_that_were_within_the_roots(tmp_path):
    inside = tmp_path / "inside"
    folder = checkpoints.save(inside.mkdir() or inside / "model", models.small_tensors())
    size = (folder / "config.json").stat().st_size
    Path("outside").write_text("not for the daemon's users" * 100)
    with mocked_daemon(tmp_path, roots=inside) as own:
        assert (
            own.json("evaluate", folder, folder, "--text", "outside", status=2)["error"]["code"]
            == "permission_denied"
        )
        own.run(
            "evaluate",
            folder,
            folder,
            *script("inside/steps", wait_for=Path("go"), describe=Path("request")),
            "--detach",
        )
        await_runner()
        (folder / "config.json").unlink()
        (folder / "config.json").symlink_to(tmp_path / "outside")
        Path("go").touch()
        own.run("wait", status=2)
    assert json.loads(Path("request").read_text())["reference"]["config.json"] == size


def test_an_importance_matrix_is_made_of_the_runner_s_squares(mocked, model):
    squares, counts = np.arange(1, 25, dtype="f4").reshape(3, 1, 8), [10, 0, 30]
    names = [f"model.layers.0.mlp.experts.{number}.up_proj.weight" for number in (0, 1)] + [
        "lm_head.weight"
    ]
    tensors = {f"{name}.mean_squares": row for name, row in zip(names, squares, strict=True)}
    tensors |= {
        f"{name}.counts": np.int32([[count]]) for name, count in zip(names, counts, strict=True)
    }
    answer = {"calibration": {"tokens": 1024, "context": 512}}
    keys = {"quantd.calibration": "1", "block": "0", "inputs": json.dumps({n: n for n in names})}
    mocked.run(
        "calibrate",
        model,
        "c.GGUF",
        *script(write=models.save(Path("squares"), tensors, keys), answer=answer),
    )
    written = gguf.GGUFReader("c.GGUF")
    assert {tensor.name: tensor.data.tolist() for tensor in written.tensors} == {
        "blk.0.ffn_up_exps.weight.in_sum2": [list(range(10, 90, 10)), [0] * 8],
        "blk.0.ffn_up_exps.weight.counts": [[10], [0]],
    }
    assert [
        written.fields[f"imatrix.{key}"].contents()
        for key in ("datasets", "chunk_count", "chunk_size")
    ] == [["steps"], 2, 512]


def sparse_model(model_type, layers, layer, hidden, vocabulary):
    """Its files have no data, so it takes no disk."""
    entries = {
        f"model.layers.{at}.{name}.weight": ("BF16", shape)
        for at in range(layers)
        for name, shape in layer.items()
    }
    entries |= {
        f"{name}.weight": ("BF16", [vocabulary, hidden])
        for name in ("model.embed_tokens", "lm_head")
    }
    Path("large").mkdir()
    models.save_sparse(Path("large/model.safetensors"), entries)
    Path("large/config.json").write_text(
        json.dumps({"model_type": model_type, "hidden_size": hidden})
    )


def mlp(prefix, hidden, inner):
    return {
        f"{prefix}.gate_proj": [inner, hidden],
        f"{prefix}.up_proj": [inner, hidden],
        f"{prefix}.down_proj": [hidden, inner],
    }


def attention(hidden):
    return {f"self_attn.{name}_proj": [hidden if name in "qo" else 1024, hidden] for name in "qkvo"}


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_a_large_model_s_calibration_is_under_a_tenth_of_it(mocked, kind):
    if kind == "dense":
        sparse_model("llama", 80, attention(8192) | mlp("mlp", 8192, 28672), 8192, 128256)
        block, columns = 1024, 80 * (3 * 8192 + 28672) + 8192
    else:
        experts = {
            k: v for at in range(256) for k, v in mlp(f"mlp.experts.{at}", 3072, 1536).items()
        }
        sparse_model(
            "qwen3_moe", 62, attention(3072) | experts | {"mlp.gate": [256, 3072]}, 3072, 200064
        )
        block, columns = 256, 62 * (3 * 3072 + 256 * (3072 + 1536)) + 3072
    price = mocked.json("calibrate", "large", "c", "--dry-run")
    assert price["block"] == block and price["output_bytes"] < price["input_bytes"] / 10
    assert price["output_bytes"] == pytest.approx(4 * columns * (1 + (block + 1) / 2), rel=0.02)


def test_the_block_shrinks_where_experts_are_narrow(mocked):
    experts = {k: v for at in range(64) for k, v in mlp(f"mlp.experts.{at}", 2048, 768).items()}
    sparse_model("qwen3_moe", 8, attention(2048) | experts, 2048, 1000)
    price = mocked.json("calibrate", "large", "c", "--dry-run")
    assert price["block"] == 128 and price["output_bytes"] < price["input_bytes"] / 10
    assert (
        "blocks of 512 columns"
        in mocked.run("calibrate", "large", "c", "--dry-run", "--block", 512).stdout
    )


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["compress", "m.qz", "--tokens", 512], "--tokens is for running the output; add --max-kl"),
        (["evaluate", "other", "--max-mse", 1], "--max-mse judges tensors"),
        (["evaluate", "other", "--context", 1], "context"),
        (["calibrate", "c.qz"], "calibrate writes .safetensors or .gguf"),
        (["calibrate", "c.gguf", "--block", 64], "--block is for second moments"),
        (["calibrate", "c", "--text", "absent"], "absent"),
        (["calibrate", "c", "--text", "."], "lies inside the source"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(mocked, model, command, words):
    assert words in mocked.run(command[0], model, *command[1:], status=2).stderr
    assert mocked.json("jobs") == []


@pytest.mark.parametrize("python", ["absent", sys.executable])
def test_without_pytorch_those_jobs_alone_are_refused(model, python):
    with Daemon(environment={"QUANTD_PYTHON": python}) as own:
        error = own.json("compress", model, "m.qz", "--max-kl", 1, status=2)["error"]
        assert error["code"] == "no_runner" and f"run `{python} -m pip install " in error["message"]
        assert own.json("compress", model, "m.qz")["job"] == 1


@pytest.fixture(scope="module")
def checking(tmp_path_factory):
    """Its Python seems to have PyTorch, which is enough for a text to be read at submit."""
    folder = tmp_path_factory.mktemp("empty")
    for name in ("torch", "transformers"):
        (folder / f"{name}.py").touch()
    with Daemon(python=sys.executable, environment={"PYTHONPATH": folder}) as running:
        yield running


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", b"\xef\xbb\xbf \r\n", "the text is empty"),
        ("a.txt", b"one\ncaf\xe9", "line 2 is not UTF-8; save it as UTF-8"),
        ("a.txt", "text".encode("utf-16"), "it is UTF-16"),
        ("a.txt", "text".encode("utf-16-le"), "NUL bytes"),
        ("a.txt", b'{"text": "a"}\n\n{"text": "b"', "line 3: it is not JSON"),
        ("a.JSONL", b'{"text": \n', "line 1: it is not JSON"),
        ("a.jsonl", b'{"content": "a"}', 'line 1: it has no string "text" and no "messages"'),
        ("a.jsonl", b'{"messages": ["a"]}', 'line 1: "messages" is not a list of objects'),
        ("a.jsonl", b'{"text": "\\ud800"}', "line 1: 'utf-8' codec can't encode"),
        ("a.json", b'[{"text": "a"}]', "line 1: it is not an object"),
        ("a.jsonl", b'{"text": ""}', "the text is empty"),
    ],
)
def test_a_bad_text_is_refused_at_submit(checking, model, name, content, words):
    Path(name).write_bytes(content)
    error = checking.json("evaluate", model, model, "--text", name, status=2)["error"]
    assert error["code"] == "invalid_request"
    assert error["message"].startswith(f"{Path(name).absolute()}: ") and words in error["message"]


def test_evaluations_as_a_table_for_a_model_card(mocked, model):
    hostile = Path("a_b|<i>*")
    hostile.write_bytes(model.read_bytes())
    mocked.run("evaluate", model, hostile, *script())
    mocked.run(
        "compress", model, "m.qz", "--max-kl", 1, *script(evaluation={"kl_mean": 0.001234567})
    )
    assert mocked.run("results", "--markdown", 1, 2).stdout.splitlines()[2:] == [
        r"| a_b\|\<i\>\* | 5.0 MB | 4.50 | 0.05 ± 0.002 | 0.300 | 90.0% | 10.500 | reference |",
        "| m.qz | 5.0 MB | 4.50 | 0.001235 ± 0.002 | 0.300 | 90.0% | 10.500 | reference |",
        "",
        "Measured against the original on 1,024 tokens in windows of 512 (text hash `00ff`). "
        "KL is in nats, and the original's perplexity is 10.000.",
    ]
    mocked.run("evaluate", model, model, *script(evaluation={"text_hash": "1234"}))
    mocked.run("evaluate", model, model, *script(evaluation={"reference_perplexity": 11}))
    mocked.run("check", model)
    for other, words in (
        (3, "different tokens"),
        (4, "different references"),
        (5, "job 5 has no evaluation"),
    ):
        for command in (["results", "--markdown"], ["report", "-o", "r.html"]):
            assert words in mocked.run(*command, 1, other, status=2).stderr
    assert "name one job" in mocked.run("results", 1, 2, status=2).stderr


@pytest.mark.parametrize(
    ("inside", "name"), [("", "tiny-4bit"), ("/m.safetensors", "m.safetensors")]
)
def test_a_card_names_a_model_from_the_hub(mocked, model, inside, name):
    snapshot = Path("models--someone--tiny-4bit/snapshots/0123abcd")
    snapshot.mkdir(parents=True)
    (snapshot / "m.safetensors").write_bytes(model.read_bytes())
    job = mocked.json("evaluate", model, f"{snapshot}{inside}", *script())["job"]
    assert f"\n| {name} | 5.0 MB |" in mocked.run("results", "--markdown", job).stdout
