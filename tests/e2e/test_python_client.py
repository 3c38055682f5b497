"""The Python client, as a user calls it."""

import inspect
import json
import os
import pickle
import pty
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support import ggufs, models
from support.daemon import BUILD, PATIENCE, QCTL, ROOT, Daemon, eventually

# Plain Python cannot import a sanitized extension.
pytestmark = pytest.mark.heavy


@pytest.fixture
def quantd(daemon, monkeypatch):
    import quantd

    monkeypatch.setenv("QUANTD_SOCKET", str(daemon.socket))
    yield quantd
    for job in daemon.json("jobs"):
        if not job["finished_at"]:
            daemon.run("cancel", job["job"], status=None)


@pytest.fixture
def personal(monkeypatch):
    """A user with no daemon yet."""
    if Path("/run/quantd/quantd.sock").exists():
        pytest.skip("A SHARED DAEMON IS INSTALLED, which qctl would use")
    with tempfile.TemporaryDirectory(prefix="quantd-") as home:
        for name in ("HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            monkeypatch.setenv(name, home)
        yield Path(home)
        subprocess.run([QCTL, "--socket", f"{home}/quantd.sock", "shutdown"], capture_output=True)


def python(program, **options):
    """Another Python, in a process group of its own, as a shell would start it."""
    prelude = "import quantd, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + program],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        start_new_session=True,
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def refusal(quantd, call, *arguments, **options):
    with pytest.raises(quantd.Error) as caught:
        call(*arguments, **options)
    return caught.value


def has_partial_output():
    return any(Path().glob(".quantd-*.partial"))


def test_every_command_and_option_of_the_table_is_in_python(quantd, daemon):
    table = (ROOT / "common/command_table.h").read_text()
    commands = set(re.findall(r"^Q_(?:JOB_KIND|COMMAND)\((\w+),", table, re.M)) - {"slurm"}
    assert {"compress", "assemble", "status"} <= commands <= set(quantd.__all__)
    for command in commands:
        flags = re.findall(r"^  --([a-z0-9-]+)", daemon.run(command, "--help").stdout, re.M)
        wanted = {flag.replace("-", "_").replace("events", "progress") for flag in flags}
        function = getattr(quantd, command)
        parameters = inspect.signature(function).parameters
        keywords = {name for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY}
        assert keywords <= wanted - {"json", "csv", "help"} <= set(parameters)
        assert all(f"  {name}: " in function.__doc__ for name in parameters)
    with pytest.raises(TypeError, match="codek"):
        quantd.compress("a", "b", codek="mlx")


def test_quantize_convert_and_junit(quantd, model):
    assert quantd.quantize(model, "m.qz", codec="tq4").kind == "compress"
    assert quantd.convert(model, "r.qz", recipe={"codec": "tq4"}).summary["relative_mse"] > 0
    with pytest.raises(quantd.Error, match="q4_k_m"):
        quantd.convert(model, "m.gguf")
    assert quantd.results(junit=True).count("<testcase ") == len(quantd.results())


def test_a_new_kind_and_option_need_no_other_edit(quantd):
    table = json.loads((BUILD / "python/quantd/client/commands.json").read_text())
    check = next(command for command in table if command["name"] == "check")
    option = {"name": "from", "type": "size", "metavar": "N", "choices": None, "help": 'a \\ """'}
    kind = check | {
        "name": "weigh",
        "arguments": "MODEL OUT",
        "options": [*check["options"], option],
    }
    Path("table.json").write_text(json.dumps([*table, kind]))
    generator = [sys.executable, "-B", ROOT / "python/generator/write_commands.py", "table.json"]
    module = {}
    exec(subprocess.check_output(generator), module)
    first, second, *_, last = inspect.signature(module["weigh"]).parameters
    assert (first, second, last) == ("model", "output", "from_")
    assert "weigh" in module["__all__"] and option["help"] in module["weigh"].__doc__


def test_jobs_give_their_verdict_summary_and_results(quantd, daemon, model, capfd):
    job = quantd.compress(model, "m.qz")
    names = set(models.load(model))
    assert (job.kind, job.state, job.verdict, job.error) == ("compress", "done", "pass", None)
    assert (job.source, job.destination) == (model.absolute(), Path("m.qz").absolute())
    assert job.summary["output_bytes"] == job.destination.stat().st_size
    assert job.json == daemon.json("show", job.id)
    assert job.results() == quantd.results() == daemon.json("results", job.id)
    assert {row["tensor"] for row in job.results()} == names
    assert repr(job).startswith(f"<Job {job.id} compress: pass, {len(names)} tensors, ")
    assert pickle.loads(pickle.dumps(job)).results(worst=2) == job.results(worst=2)

    assert quantd.check("m.qz").verdict == quantd.verify(model, "m.qz").verdict == "pass"
    assert quantd.decompress("m.qz", "back.safetensors").verdict == "pass"
    assert Path("back.safetensors").read_bytes() == model.read_bytes()
    assert capfd.readouterr() == ("", "")


def test_a_verdict_of_fail_is_a_result(quantd):
    weight = models.gaussian(64, 64)
    job = quantd.verify(
        models.save(Path("a.safetensors"), {"w\x1b": weight}),
        models.save(Path("b.safetensors"), {"w\x1b": weight.T.copy()}),
    )
    assert (job.state, job.verdict, job.error) == ("done", "fail", None)
    assert repr(job) == f"<Job {job.id} verify: fail, 1 tensor, 1 failed (transposed)>"
    assert "\n  fail: w\\x1b: transposed: " in str(job)
    assert [row["verdict"] for row in job.results(min_cosine=0.9)] == ["fail"]


def test_refusals_and_failed_jobs_raise_with_their_code(quantd, model):
    for code, call, arguments, options in [
        ("not_found", quantd.check, ["absent"], {}),
        ("output_exists", quantd.compress, [model, models.save(Path("o"), {})], {}),
        ("invalid_request", quantd.compress, [model, "m.qz"], {"size": "lots"}),
        ("unsupported", quantd.check, [os.fsdecode(b"\xff")], {}),
        ("no_match", quantd.inspect, [model, "--help"], {}),
        ("no_such_job", quantd.wait, [1 << 40], {}),
        ("bad_query", quantd.query, ["DELETE FROM jobs"], {}),
        ("limit_exceeded", quantd.query, [" " * (4 << 20)], {}),
        ("no_daemon", quantd.jobs, [], {"socket": Path("none.sock")}),
    ]:
        error = refusal(quantd, call, *arguments, **options)
        assert (type(error), error.code) == (quantd.Error, code)

    whole = quantd.compress(model, "whole.qz").destination.read_bytes()
    Path("cut.qz").write_bytes(whole[:-9])
    error = pickle.loads(pickle.dumps(refusal(quantd, quantd.decompress, "cut.qz", "out")))
    assert (type(error), error.job.state, error.job.verdict) == (quantd.JobError, "failed", None)
    assert error.code == error.job.error.code in ("truncated", "corrupt")
    assert "cut.qz" in str(error) and "cut.qz" in repr(quantd.show(error.job.id))
    Path("cut.qz").write_bytes(whole)
    assert error.job.retry().wait().verdict == "pass"


def test_text_stays_text(quantd):
    names = ["--json", "-o", 'é "\n=😀']
    source = models.save(Path("--force"), {name: models.gaussian(4, 4) for name in names})
    for number, name in enumerate(names):
        job = quantd.decompress(source, f"-{number} é.safetensors", only=name)
        assert list(models.load(job.destination)) == [name]
        assert quantd.inspect(source, name)["tensor"] == name
    both = quantd.verify(source, source, only=iter(names[:2]))
    assert {row["tensor"] for row in both.results()} == set(names[:2])
    assert quantd.query("--help\nSELECT 'é' AS error") == [{"error": "é"}]
    with pytest.raises(TypeError):
        quantd.cancel("12")


def test_sizes_and_dry_runs(quantd):
    source = models.save(Path("m.safetensors"), {"a.weight": models.gaussian(512, 512)})
    jobs = quantd.jobs()
    prices = [
        quantd.compress(source, "m.qz", codec="trellis", size=size, dry_run=True)
        for size in (128 << 10, np.int64(128 << 10), "128KiB")
    ]
    assert len({price["output_bytes"] for price in prices}) == 1
    assert prices[0]["output_bytes"] == pytest.approx(128 << 10, rel=0.05)
    assert (quantd.jobs(), list(Path().iterdir())) == (jobs, [source])


def test_recipes_and_maps_are_files_or_dicts(quantd):
    weight = models.gaussian(64, 64)
    source = models.save(Path("m.safetensors"), {"a.weight": weight, "😀.weight": -weight})
    recipe = {"codec": "tq4", "rules": [{"match": "😀*", "keep": True}]}
    Path("r.yaml").write_text("codec: tq4\nrules: [{match: 😀*, keep: true}]", encoding="utf-8")
    job = quantd.compress(source, "dict.qz", recipe=recipe)
    quantd.compress(source, "file.qz", recipe=Path("r.yaml"))
    assert Path("dict.qz").read_bytes() == Path("file.qz").read_bytes()
    assert [row["tensor"] for row in job.results() if row["mse"]] == ["a.weight"]
    error = refusal(quantd, quantd.compress, source, "x.qz", recipe={"codex": "tq4"})
    assert str(error).startswith('recipe: unknown key "codex"')

    other = models.save(Path("o.safetensors"), {"x": weight.T.copy(), "y": -weight})
    names = {"a.weight": {"name": "x", "transpose": True}, "😀.weight": "y"}
    assert quantd.verify(source, other, map=names).verdict == "pass"


def test_a_hub_name_and_a_ggufs_keys(quantd, monkeypatch):
    repository = Path("hub/models--org--tiny")
    (repository / "refs").mkdir(parents=True)
    (repository / "snapshots").mkdir()
    (repository / "refs/main").write_text("abc")
    ggufs.save_llama(repository / "snapshots/abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").absolute()))
    keys = {"general.name": "A=b", "general.tags": ["x", "y"], "llama.context_length": 77}
    keys["tokenizer.ggml.add_bos_token"] = True
    quantd.compress("hf://org/tiny", "m.gguf", codec="q8_0", set=keys)
    assert ggufs.keys("m.gguf").items() >= keys.items()


def test_parts_are_assembled(quantd, model):
    for number in (1, 2):
        assert quantd.compress(model, "m.qz", part=f"{number}/2", parts="work")["part"] == number
    assert quantd.assemble("work").verdict == "pass"
    quantd.compress(model, "whole.qz")
    assert Path("m.qz").read_bytes() == Path("whole.qz").read_bytes()


def test_queries(quantd, daemon, model):
    coarse, fine = (quantd.compress(model, f"{codec}.qz", codec=codec) for codec in ("tq3", "tq4"))
    assert quantd.diff(coarse, fine.id)[0]["change"] == "better"
    assert [row["job"] for row in quantd.jobs(limit=2)] == [coarse.id, fine.id]
    assert quantd.show().id == fine.id
    assert quantd.inspect(model) == daemon.json("inspect", model)
    assert 0.9 < quantd.inspect(model, "*embed*", against="tq4.qz")["comparison"]["cosine"] < 1
    assert "<html" in fine.report("r.html").read_text()
    assert quantd.formats() == daemon.json("formats")
    assert quantd.status()["pid"] == daemon.process.pid
    assert {row["verdict"] for row in quantd.selftest()} == {"pass"}
    assert (quantd.rm([]), quantd.rm(older_than="9w"), quantd.rm([coarse, fine])) == (0, 0, 2)
    assert refusal(quantd, fine.refresh).code == "no_such_job"


def test_a_detached_job_is_controlled(quantd, endless, model):
    job = quantd.check(endless, detach=True)
    assert (job.verdict, job.summary) == (None, {})
    assert job.pause() is job and job.state == "paused"
    job.resume()
    eventually(lambda: job.refresh().state == "running", "the job to run")
    assert (quantd.cancel([]), quantd.wait([])) == ([], [])
    assert refusal(quantd, quantd.cancel, [job, 1 << 40]).code == "no_such_job"
    error = refusal(quantd, job.wait)
    assert (error.code, error.job, job.state) == ("cancelled", job, "cancelled")
    assert job.retry().cancel().state == "cancelled"

    short = [quantd.check(model, detach=True) for _ in range(2)]
    assert quantd.wait(short) == short and [job.verdict for job in short] == ["pass", "pass"]


def test_a_job_keeps_to_its_own_daemon(quantd, model):
    usual = quantd.check(model)
    with Daemon() as other:
        job = quantd.compress(model, "m.qz", socket=other.socket, detach=True)
        assert [each.id for each in quantd.wait(all=True, socket=other.socket)] == [job.id]
        assert quantd.wait(job).destination.name == "m.qz"
        assert refusal(quantd, quantd.diff, usual, job).code == "invalid_request"


def test_a_job_outlasts_a_restart_of_its_daemon(quantd, endless, caplog):
    reports = []
    with ThreadPoolExecutor() as pool, Daemon() as own:
        waiting = pool.submit(
            quantd.check, endless, socket=own.socket, progress=lambda *now: reports.append(now)
        )
        eventually(lambda: reports, "progress")
        own.stop()
        eventually(lambda: "lost the daemon" in caplog.text, "a notice")
        reports.clear()
        own.start()
        eventually(lambda: any(0 < done < total for done, total in reports), "more progress")
        quantd.cancel(1, socket=own.socket)
        assert waiting.exception(PATIENCE).code == "cancelled"


def test_threads_run_jobs_side_by_side(quantd, model):
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda n: quantd.compress(model, f"{n}.qz"), range(16)))
    assert [job.destination.name for job in jobs] == [f"{n}.qz" for n in range(16)]
    assert {job.verdict for job in jobs} == {"pass"}


def test_an_exception_in_progress_cancels_a_job_but_only_stops_a_wait(quantd, endless):
    with pytest.raises(ZeroDivisionError):
        quantd.compress(endless, "o.qz", progress=lambda *_: 1 / 0)
    assert (quantd.show().state, list(Path().iterdir())) == ("cancelled", [endless])
    job = quantd.check(endless, detach=True)
    with pytest.raises(ZeroDivisionError):
        job.wait(progress=lambda *_: 1 / 0)
    assert job.refresh().state in ("queued", "running")


COMPRESS = 'quantd.compress("endless.safetensors", "o.qz")'
IN_A_THREAD = f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as pool:
    pool.submit(lambda: {COMPRESS}).result()
"""


@pytest.mark.parametrize(
    ("program", "send"),
    [(COMPRESS, os.killpg), (COMPRESS, os.kill), (IN_A_THREAD, os.killpg)],
    ids=["group", "python alone", "thread"],
)
def test_ctrl_c_cancels_and_the_personal_daemon_survives(personal, endless, program, send):
    terminal, theirs = pty.openpty()
    process = python(program, stderr=theirs)
    os.close(theirs)
    shown = b""
    while not re.search(rb"\rjob 1 compress \[[#.]+\] +\d+% of 1.1 TB .* left", shown):
        shown += os.read(terminal, 1000)
    assert has_partial_output()
    send(process.pid, signal.SIGINT)
    with suppress(OSError):  # the terminal's last writer has gone
        while more := os.read(terminal, 1000):
            shown += more
    os.close(terminal)
    process.communicate(timeout=PATIENCE)
    assert process.returncode == -signal.SIGINT
    assert b"\r\033[KTraceback" in shown and shown.rstrip().endswith(b"KeyboardInterrupt")
    assert list(Path().iterdir()) == [endless]
    after = python("print(quantd.show(no_start=True))").communicate(timeout=PATIENCE)
    assert after == ("<Job 1 compress: cancelled>\n", "")


def test_a_program_that_ignores_ctrl_c_keeps_its_job(quantd, endless):
    process = python(f"signal.signal(signal.SIGINT, signal.SIG_IGN); {COMPRESS}")
    eventually(has_partial_output, "the job to start")
    os.killpg(process.pid, signal.SIGINT)
    quantd.pause().cancel()
    assert "JobError" in process.communicate(timeout=PATIENCE)[1].splitlines()[-1]


def test_a_personal_daemon_is_started_and_holds_no_pipe(personal, model):
    import quantd

    assert refusal(quantd, quantd.status).code == "no_daemon"
    assert refusal(quantd, quantd.check, model, no_start=True).code == "no_daemon"
    process = python('print(quantd.check("model.safetensors").verdict)')
    assert process.communicate(timeout=PATIENCE) == ("pass\n", "")
    assert quantd.status()["socket"] == str(personal / "quantd.sock")
    assert quantd.shutdown()["unfinished_jobs"] == 0
    assert refusal(quantd, quantd.status).code == "no_daemon"


@pytest.mark.parametrize("progress", [None, False, True])
def test_a_pipe_gets_a_bar_only_if_asked(quantd, endless, capsys, caplog, progress):
    job = quantd.check(endless, detach=True).pause()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(job.wait, progress=progress)
        eventually(lambda: f"job {job.id} is paused" in caplog.text, "a notice")
        job.cancel()
        assert waiting.exception(PATIENCE).code == "cancelled"
    shown = capsys.readouterr().err
    assert shown.startswith(f"\rjob {job.id} check is paused") if progress else shown == ""


def test_a_notebook_gets_one_display_that_is_updated(quantd, endless, monkeypatch):
    shown = []

    def update(forms, raw):
        shown.append(forms["text/html"])
        if "<progress value=" in shown[-1]:
            raise KeyboardInterrupt

    display = SimpleNamespace(display=lambda *_, **__: SimpleNamespace(update=update))
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    with pytest.raises(KeyboardInterrupt):
        quantd.check(endless)
    assert "% of 1.1 TB" in shown[-2] and shown[-1] == ""
    assert quantd.show().state == "cancelled"


def test_a_batch_and_a_job_that_comes_after_another(quantd, model):
    first = quantd.compress(model, "a.qz", detach=True)
    second = quantd.verify(model, "a.qz", after=[first])
    assert (second.verdict, second.json["after"]) == ("pass", [first.id])
    Path("b.yaml").write_text(f"model: {model}\nsteps:\n  - compress: b.qz\n  - verify: all\n")
    outcome = quantd.batch("b.yaml")
    assert [(row["name"], row["result"]) for row in outcome["outputs"]] == [("b.qz", "pass")]
    assert {step["action"] for step in quantd.batch("b.yaml", dry_run=True)["steps"]} == {
        "up_to_date"
    }
