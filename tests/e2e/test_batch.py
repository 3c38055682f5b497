"""qctl batch: what runs, what is left alone, and the table."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import calibrations, checkpoints, ggufs, mocking, models
from support.daemon import ROOT, Daemon, eventually

RELEASE = """\
model: model
steps:
  - compress: out/{model}-{codec}.qz
    codec: [lossless, tq4]
  - verify: all
"""


def save_model(name="model", seed=0):
    weights = {f"l{i}.weight": models.gaussian(64, 128, seed=seed + i) for i in range(3)}
    return checkpoints.save(Path(name), weights)


def write(text, name="batch.yaml"):
    Path(name).write_text(text)
    return name


def actions(outcome):
    return [job["action"] for job in outcome["jobs"]]


def reasons(daemon, *more):
    plan = daemon.json("batch", "batch.yaml", "--dry-run", *more)
    return [step.get("reason") for step in plan["steps"]]


def results(outcome):
    return {row["name"]: row["result"] for row in outcome["outputs"]}


def size_of(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())


def test_lists_expand_and_the_table_has_true_figures(daemon):
    save_model()
    text = "model: model\nsteps:\n  - compress: out/{CODEC}-{bits}\n    codec: trellis\n"
    text += "    bits: [7, 8]\n    keep: [l0.*, l0.weight]\n  - verify: all\n"
    outcome = daemon.json("batch", write(text))
    assert [job["kind"] for job in outcome["jobs"]] == ["compress"] * 2 + ["verify"] * 2
    assert [job["after"] for job in outcome["jobs"][2:]] == [
        [j["job"]] for j in outcome["jobs"][:2]
    ]
    assert outcome["jobs"][0]["options"]["keep"] == ["l0.*", "l0.weight"]
    assert results(outcome) == {"out/TRELLIS-7": "pass", "out/TRELLIS-8": "pass"}
    daemon.run("decompress", "model", "a.safetensors", "--dtype", "f32")
    for row in outcome["outputs"]:
        daemon.run("decompress", row["path"], "b.safetensors", "--dtype", "f32", "--force")
        a, b = (np.stack(list(load_file(f"{n}.safetensors").values())) for n in "ab")
        assert row["bytes"] == size_of(row["path"])
        assert row["relative_mse"] == pytest.approx(((a - b) ** 2).sum() / (a**2).sum(), rel=0.02)
    page = Path("batch.html").read_text()
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1]) == {"batch": outcome}


def test_kl_is_in_the_row_of_its_output(tmp_path):
    save_model()
    mocking.script("text", evaluation={"kl_mean": 0.125})
    with mocking.mocked_daemon(tmp_path) as daemon:
        done = daemon.run("batch", write(RELEASE + '  - evaluate: "*tq4*"\n    text: text\n'))
    rows = [line.split() for line in done.stdout.splitlines() if "out/" in line]
    assert [(row[0], row[-2], row[-1]) for row in rows] == [
        ("out/model-lossless.qz", "-", "pass"),
        ("out/model-tq4.qz", "0.125", "pass"),
    ]


def test_only_what_is_missing_or_stale_is_done_again(daemon):
    model = save_model()
    first = daemon.json("batch", write(RELEASE))
    again = daemon.json("batch", Path("batch.yaml").absolute(), cwd="/")
    assert actions(again) == ["up_to_date"] * 4
    assert [job["job"] for job in again["jobs"]] == [job["job"] for job in first["jobs"]]

    subprocess.run(["rm", "-r", "out/model-tq4.qz"], check=True)
    assert reasons(daemon) == [None, "its output is missing", None, "a step that it needs will run"]
    assert actions(daemon.json("batch", "batch.yaml")) == ["up_to_date", "run"] * 2

    write(RELEASE + "    min-cosine: 0.5\n")
    assert actions(daemon.json("batch", "batch.yaml")) == ["up_to_date"] * 2 + ["run"] * 2

    weights = next(model.glob("*.safetensors"))
    before = weights.stat()
    weights.write_bytes(next(save_model("other", seed=9).glob("*.safetensors")).read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reasons(daemon)[:2] == ["an input has changed"] * 2
    assert actions(daemon.json("batch", "batch.yaml")) == ["run"] * 4
    daemon.run("verify", "other", "out/model-lossless.qz")


def test_new_options_replace_the_batchs_own_output_and_nobody_elses(daemon, model, refused):
    text = f"model: {model}\nsteps:\n  - compress: m.qz\n    codec: CODEC\n"
    daemon.run("batch", write(text.replace("CODEC", "tq3")))
    assert daemon.json("batch", write(text.replace("CODEC", "tq4")))["jobs"][0]["codec"] == "tq4"
    another = write(text.replace("CODEC", "lossless"), "another.yaml")
    assert daemon.json("batch", another, status=2)["error"]["code"] == "output_exists"
    Path("m.qz").write_text("my own notes")
    message = daemon.json("batch", "batch.yaml", status=2)["error"]["message"]
    assert "batch.yaml:3 (m.qz)" in message and "--force" in message
    assert Path("m.qz").read_text() == "my own notes"
    assert actions(daemon.json("batch", "batch.yaml", "--force")) == ["run"]
    assert actions(daemon.json("batch", "batch.yaml", "--force")) == ["up_to_date"]


def test_a_changed_base_makes_a_check_of_its_delta_stale(daemon):
    base = models.save(Path("base.safetensors"), {"w": models.gaussian(64, 128, seed=1)})
    tuned = models.save(Path("tuned.safetensors"), {"w": models.gaussian(64, 128, seed=1) * 2})
    daemon.run("compress", tuned, "delta.qz", "--base", base)
    daemon.run("batch", write("steps:\n  - check: delta.qz\n"))
    assert reasons(daemon) == [None]
    models.save(base, {"w": models.gaussian(64, 128, seed=2)})
    assert daemon.json("batch", "batch.yaml", status=None).get("result") != "pass"


def test_a_failed_step_cancels_only_what_depends_on_it(daemon):
    save_model()
    text = RELEASE.replace("tq4]", "tq4]\n    max-relative-mse: 1e-9")
    text += "    name: checks\n  - decompress: last\n    after: checks\n  - decompress: free\n"
    outcome = daemon.json("batch", write(text), status=1)
    assert results(outcome) == {
        "out/model-lossless.qz": "pass",
        "out/model-tq4.qz": "fail",
        "last": "cancelled",
        "free": "pass",
    }
    assert sorted(os.listdir("out")) == ["model-lossless.qz"] and not Path("last").exists()
    done = daemon.run("batch", "batch.yaml", status=1)
    assert "FAIL  batch of 6 jobs, 3 up to date, 1 found faults, 2 cancelled" in done.stdout


def test_each_output_is_judged_against_its_own_model(daemon):
    save_model("a")
    save_model("b-1.5", seed=5)
    text = "model: [a, b-1.5/]\nsteps:\n  - compress: ./out//{model}.qz\n  - verify:\n"
    text += "  - decompress: back/{model}\n    model: out/a.qz\n"
    text += "  - verify: out/b-1.5.qz\n    model: a\n"
    outcome = daemon.json("batch", write(text), status=1)
    pairs = [
        (Path(j["source"]).name, Path(j["destination"]).name, j["verdict"]) for j in outcome["jobs"]
    ]
    assert pairs[2:] == [
        ("a", "a.qz", "pass"),
        ("b-1.5", "b-1.5.qz", "pass"),
        ("a.qz", "a", "pass"),
        ("a", "b-1.5.qz", "fail"),
    ]


def test_a_dry_run_gives_sizes_and_leaves_nothing(daemon):
    save_model()
    write(RELEASE)
    before = sorted(os.listdir()), daemon.json("jobs")
    plan = daemon.json("batch", "batch.yaml", "--dry-run")
    assert "4 of 4 jobs would run" in daemon.run("batch", "batch.yaml", "--dry-run").stdout
    assert (sorted(os.listdir()), daemon.json("jobs")) == before
    made = daemon.json("batch", "batch.yaml")["outputs"]
    for step, row in zip(plan["steps"], made, strict=False):
        assert step["estimate"]["output_bytes"] == pytest.approx(row["bytes"], rel=0.1)


def test_outputs_that_fit_one_by_one_are_refused_together(daemon):
    free = os.statvfs(".").f_bavail * os.statvfs(".").f_frsize
    models.save_sparse(Path("huge.safetensors"), {"w": ("F32", [free // 6])})
    write("model: huge.safetensors\nsteps:\n  - decompress: [a.safetensors, b.safetensors]\n")
    assert "b.safetensors" in daemon.json("batch", "batch.yaml", "--dry-run")["notes"][0]
    assert daemon.json("batch", "batch.yaml", status=2)["error"]["code"] == "no_space"


def test_it_goes_on_after_a_kill_and_a_second_run_joins_it(endless):
    save_model()
    with Daemon(max_running_jobs=1) as own:
        blocker = own.json("check", endless, "--detach")["job"]
        ids = [int(word) for word in own.run("batch", write(RELEASE), "--detach").stdout.split()]
        joined = own.json("batch", "batch.yaml", "--detach")["steps"]
        assert [(step["action"], step["job"]) for step in joined] == [
            ("unfinished", i) for i in ids
        ]
        command = own.command("batch", "batch.yaml", "--events")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as waiting:
            assert json.loads(waiting.stderr.readline())["text"].startswith("1 of 4: job")
            own.kill()
            own.start()
            own.run("cancel", blocker)
            assert waiting.communicate(timeout=120)[0].startswith(b"PASS")
        assert [job["job"] for job in own.json("jobs")] == [blocker, *ids]


def test_ctrl_c_cancels_the_rest_and_keeps_what_is_done(endless):
    save_model()
    write(RELEASE + f"  - check: {endless}\n")
    with Daemon() as own, subprocess.Popen(own.command("batch", "batch.yaml")) as waiting:
        eventually(lambda: own.sql("SELECT 1 FROM jobs WHERE state = 'done'")[3:], "four jobs")
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait(120) == 2
        assert reasons(own) == [None] * 4 + ["it did not succeed before"]


FORTY = list(range(40))
MISTAKES = {
    "  - compress: b.qz\n    codec: tq5": "there is no codec",
    "  - compress: b.qz\n    codex: tq4": 'did you mean "codec"',
    "  - compres: b.qz": "`- compress: PATH`",
    "  - quantize: b.gguf": "q4_k_m",
    "  - compress: '-'": "./-",
    "  - compress:": "name what this step writes",
    "  - compress: {codec}": "quote one that starts with {",
    "  - compress: b.qz\n    verify: all": "both compress and verify",
    "  - compress: b.qz\n    bits: many": "takes a number",
    "  - compress: b.qz\n    codec: tq3\n    Codec: tq4": "also set on line",
    "  - compress: b.qz\n    codec: [tq3, tq4]": "more than once",
    "  - compress: b-{size}.qz": "sets no size",
    "  - compress: out/model-tq4.qz": "also written by batch.yaml:3",
    "  - compress: b.qz\n    codec: tq4\n    keep: nothing": "nothing",
    "  - compress: b.qz\n    codec: trellis\n    size: 10": "smallest possible",
    "  - compress: b.qz\n    model: absent": "absent",
    "  - compress: model/b.qz": "input of",
    "  - compress: b.gguf\n    model: out/model-tq4.qz\n    codec: tq3": "b.gguf",
    "  - verify: mistyped.qz": "mistyped.qz",
    "  - verify: all\n    codec: tq4": "does not take codec",
    "  - verify: all\n    after: later": "no earlier step has `name: later`",
    "  - verify: all\n    partial: maybe": "true or false",
    f"  - verify: all\n    max-mse: {FORTY}\n    max-abs-error: {FORTY}": "1,000",
}


def test_a_mistake_in_the_last_step_is_found_before_anything_runs(daemon):
    save_model()
    jobs = daemon.json("jobs")
    for step, words in MISTAKES.items():
        message = daemon.json("batch", write(RELEASE + step), status=2)["error"]["message"]
        assert re.match(r"batch\.yaml:[678]\b", message) and words in message, message
        assert sorted(os.listdir()) == ["batch.yaml", "model"]
    assert daemon.json("jobs") == jobs


@pytest.mark.heavy
def test_the_largest_batch_pairs_each_check_with_its_own_output():
    save_model()
    steps = "".join(f"  - compress: out/{i}.qz\n" for i in range(500))
    write(f"model: model\nsteps:\n{steps}  - verify: all\n")
    with Daemon() as own:
        jobs = own.json("batch", "batch.yaml")["jobs"]
        assert [job["after"] for job in jobs[500:]] == [[job["job"]] for job in jobs[:500]]
        assert [job["verdict"] for job in jobs] == ["pass"] * 1000
        shutil.rmtree("out/7.qz")
        assert [i for i, reason in enumerate(reasons(own)) if reason] == [7, 507]


@pytest.mark.parametrize("text", ["", "- compress: a.qz", "steps: []", "model: m\nsteps: a"])
def test_a_file_without_steps_is_refused(daemon, text):
    assert "needs `steps:`" in daemon.run("batch", write(text), status=2).stderr


def test_the_report_replaces_only_a_report(daemon):
    save_model()
    Path("batch.html").write_text("mine")
    assert daemon.json("batch", write(RELEASE), status=2)["error"]["code"] == "output_exists"
    daemon.run("batch", write("report: pages/r.html\n" + RELEASE))
    assert Path("pages/r.html").exists() and Path("batch.html").read_text() == "mine"


def test_a_file_as_windows_saves_it_is_the_same_batch(daemon):
    save_model()
    daemon.run("batch", write(RELEASE))
    typed = RELEASE.replace("steps", "\nSteps").replace("verify: all", "Verify:   ALL ")
    Path("batch.yaml").write_bytes(b"\xef\xbb\xbf" + typed.replace("\n", "\r\n").encode())
    assert reasons(daemon) == [None] * 4


def test_a_split_gguf_is_made_checked_and_kept(daemon):
    ggufs.save_llama(Path("model"), ggufs.llama_tensors())
    text = "model: model\nsteps:\n  - quantize: out/m.gguf\n    codec: q8_0\n"
    outcome = daemon.json("batch", write(text + "    split-size: 500kB\n  - verify: all\n"))
    assert len(files := sorted(Path("out").iterdir())) > 1
    assert [(row["result"], row["bytes"]) for row in outcome["outputs"]] == [
        ("pass", size_of("out"))
    ]
    assert reasons(daemon) == [None, None]
    files[-1].unlink()
    assert None not in reasons(daemon, "--force")


def test_a_step_waits_for_the_calibration_that_it_reads(tmp_path):
    tensors = ggufs.llama_tensors()
    ggufs.save_llama(Path("model"), tensors)
    moments = calibrations.save(Path("moments"), calibrations.for_matrices(tensors), 16)
    answer = {"calibration": {"tokens": 1024, "context": 512}}
    mocking.script("text", write=moments, answer=answer)
    text = "model: model\nsteps:\n  - calibrate: c.safetensors\n    text: text\n"
    text += "  - quantize: m.gguf\n    codec: q4_0\n    calibration: c.safetensors\n"
    with mocking.mocked_daemon(tmp_path) as daemon:
        first, second = daemon.json("batch", write(text))["jobs"]
        assert second["after"] == [first["job"]]
        daemon.run("quantize", "model", "alone.gguf", "--codec", "q4_0", "--calibration", moments)
        assert Path("m.gguf").read_bytes() == Path("alone.gguf").read_bytes()
        Path("text").write_text(Path("text").read_text() + "\n")
        assert None not in reasons(daemon)


def test_the_example_plans_a_whole_set(tmp_path):
    ggufs.save_llama(Path("model"), ggufs.llama_tensors())
    for text in ("varied.txt", "test.txt"):
        mocking.script(text)
    example = (ROOT / "examples/gguf-set.yaml").read_text()
    with mocking.mocked_daemon(tmp_path) as daemon:
        plan = daemon.json("batch", write(re.sub(r"hf://\S+", "model", example)), "--dry-run")
    assert [step["action"] for step in plan["steps"]] == ["run"] * (1 + 12 * 3)
