"""Jobs that are run in parts, and assembled."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from reliability.jobs import make_jobs, rows_of
from support import models
from support.daemon import QCTL, eventually
from support.models import gaussian


@pytest.fixture(autouse=True)
def no_daemon(monkeypatch, tmp_path):
    """A part must need no socket and no state directory."""
    (tmp_path / "settings/quantd").mkdir(parents=True)
    (tmp_path / "settings/quantd/quantd.yaml").write_text("gpus: none\ncheckpoint_seconds: 0.02\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    monkeypatch.setenv("QUANTD_SOCKET", "/dev/null/none")


def start(job, share, folder="parts", **options):
    command = [QCTL, *job, "--part", share, "--parts", folder, "--json"]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options)


def finish(process, status=0):
    output = process.communicate()[0]
    assert process.returncode == status, output
    return json.loads(output)


def run_parts(job, count, which=None, folder="parts"):
    return [finish(start(job, f"{i}/{count}", folder)) for i in which or range(1, count + 1)]


def test_every_kind_of_job_gives_the_same_bytes_and_results(daemon, sanitized):
    jobs = [job for job in make_jobs(Path.cwd(), 600, 3) if job.kind != "check"]
    for number, job in enumerate(jobs[:: 3 if sanitized else 1]):
        words, output = (
            [job.kind, job.source, job.candidate or f"{job.name}.again"],
            Path(f"{job.name}.again"),
        )
        for key, value in job.options.items():
            words += [f"--{key.replace('_', '-')}", value][: 1 if value is True else 2]
        run_parts(words, 2 + number % 3, folder=f"{job.name}.parts")
        assert not output.exists()
        ended = daemon.json("assemble", f"{job.name}.parts", status=int(job.name == "diagnose"))
        job.assert_right(daemon, ended["job"], output)
        assert ended["kind"] == job.kind


@pytest.fixture
def job():
    """One tensor is most of this model."""
    tensors = {"huge": gaussian(4096, 512), "small": gaussian(64, 512, seed=1)}
    source = models.save(Path("it's $(m).safetensors"), tensors)
    return ["compress", source, "out.qz", "--codec", "trellis", "--bits", 3]


def assert_assembles(daemon, job, *more):
    ended = daemon.json("assemble", "parts", *more)
    whole = daemon.json(*job[:2], "whole.qz", *job[3:])
    assert Path("out.qz").read_bytes() == Path("whole.qz").read_bytes()
    assert str(rows_of(daemon, ended["job"])) == str(rows_of(daemon, whole["job"]))


def test_shares_are_even_and_need_no_database(daemon, job):
    sizes = [part["processed_bytes"] for part in run_parts(job, 4)]
    assert max(sizes) < 1.1 * np.mean(sizes)
    assert {file.suffix for file in Path("parts").iterdir()} == {
        ".json",
        ".journal",
        ".data",
        ".lock",
    }
    assert_assembles(daemon, job)


def test_more_parts_than_chunks(daemon, model):
    job = ["compress", model, "out.qz"]
    run_parts(job, 12)
    assert_assembles(daemon, job)


def test_a_part_that_runs_twice_at_once_does_its_work_once(daemon, job):
    results = [finish(process) for process in [start(job, "1/1") for _ in range(3)]]
    assert sorted(part["processed_bytes"] > 0 for part in results) == [False, False, True]
    assert_assembles(daemon, job)
    assert run_parts(job, 1)[0]["processed_bytes"] == 0


@pytest.mark.heavy
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_part_that_is_ended_goes_on(daemon, ending):
    source = models.save(Path("m.safetensors"), {"w": gaussian(4096, 1024)})
    job = ["compress", source, "out.qz", "--codec", "trellis", "--bits", 4]
    settings = Path("settings/quantd/quantd.yaml")
    usual = settings.read_text()
    settings.write_text(usual + "cpu_kernels: portable\nthreads: 1\n")
    process, journal = start(job, "1/1", start_new_session=True), Path("parts/part-1.journal")
    eventually(lambda: journal.exists() and journal.stat().st_size > 500, "a checkpoint")
    if ending == signal.SIGTERM:
        process.terminate()
        assert finish(process, 2)["error"]["code"] == "stopped"
    else:
        os.killpg(process.pid, ending)
        process.communicate()
    assert "part 1 of 1 is unfinished" in daemon.run("assemble", "parts", status=2).stderr
    settings.write_text(usual)
    [part] = run_parts(job, 1)
    assert part["resumed_bytes"] > 0 and part["processed_bytes"] > 0
    assert_assembles(daemon, job)


def refuse_and_mend(daemon, words):
    error = daemon.json("assemble", "parts", status=2)["error"]
    assert error["code"] == "parts_not_ready" and words in error["message"], error
    assert not Path("out.qz").exists() and not list(Path().glob(".quantd-*"))
    path = {"PATH": f"{QCTL.parent}:{os.environ['PATH']}"}
    command = error["message"].partition(" with: ")[2]
    subprocess.run(["sh", "-ec", command], env=os.environ | path, cwd="/", check=True)


def test_parts_that_are_not_ready_are_named_with_the_command_that_redoes_them(daemon, job):
    run_parts(job, 9, [1, 3, 4])
    refuse_and_mend(daemon, "parts 2, 5 to 9 of 9 are missing")
    run_parts([*job[:-1], 4], 9, [1])
    run_parts(job, 8, [7])
    refuse_and_mend(daemon, "parts 1, 7 of 9 are from another source, other options")
    job[1].touch()
    refuse_and_mend(daemon, "parts 1 to 9 of 9 are from another source")
    assert_assembles(daemon, job)


@pytest.mark.parametrize("suffix", ["data", "journal"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_part_is_found_and_mended(daemon, job, suffix, cut):
    run_parts(job, 2)
    data = bytearray((file := Path(f"parts/part-2.{suffix}")).read_bytes())
    data[-20] ^= 1
    file.write_bytes(data[:-30] if cut else data)
    refuse_and_mend(daemon, "part 2 of 2 is damaged")
    assert_assembles(daemon, job)


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2), None])
def test_a_nan_that_one_part_meets_changes_the_plan_of_all(daemon, order):
    tensors = {name: gaussian(600, 512, seed=i) for i, name in enumerate("abcd")}
    tensors["d"][-1, -1] = np.nan
    job = [
        "compress",
        models.save(Path("m.safetensors"), tensors),
        "out.qz",
        "--codec",
        "trellis",
        "--bits",
        6,
    ]
    if order:
        run_parts(job, 3, order)
    for process in [] if order else [start(job, f"{i}/3") for i in (1, 2, 3)]:
        finish(process)
    assert_assembles(daemon, job)


def test_assemble_takes_force_and_gates(daemon, job):
    run_parts(job, 2)
    Path("out.qz").write_text("old")
    assert daemon.json("assemble", "parts", status=2)["error"]["code"] == "output_exists"
    daemon.run("assemble", "parts", "--force", "--min-cosine", 0.9999, status=1)
    assert Path("out.qz").read_text() == "old"
    assert_assembles(daemon, job, "--force")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--part 0/4 --parts p", "from 1 to N"),
        ("--part 5/4 --parts p", "from 1 to N"),
        ("--part 2 --parts p", "I/N"),
        ("--part 1/4", "go together"),
        ("--parts p", "go together"),
        ("--part 1/4 --parts p --detach", "no --detach"),
        ("--part 1/200000 --parts p", "100000 parts"),
        ("--part 1/4 --parts sharded/p", "lies inside"),
        ("--part 1/4 --parts out", "lies inside"),
    ],
)
def test_what_a_part_refuses(refused, sharded, words, message):
    before = models.digests(sharded)
    code = (
        "limit_exceeded"
        if "200000" in words
        else "output_conflict"
        if "inside" in message
        else "invalid_request"
    )
    refused("compress", sharded, "out", *words.split(), code=code, words=[message])
    assert models.digests(sharded) == before


def test_a_directory_without_parts(refused, sharded):
    refused("assemble", sharded, code="parts_not_ready", words=["holds no part"])
    refused("assemble", "absent", code="not_found", words=["absent"])


def test_threads_follow_what_slurm_grants(job, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert run_parts(job, 8, [1])[0]["threads"] == 3
