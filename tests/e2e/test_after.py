"""--after: a job that starts once others have succeeded."""

from pathlib import Path

import pytest

from support import models
from support.daemon import Daemon, eventually


@pytest.fixture
def own():
    """It runs one job at a time, so a job stays queued behind an endless one."""
    with Daemon(max_running_jobs=1) as daemon:
        yield daemon


def submit(daemon, *arguments):
    return daemon.json(*arguments, "--detach")["job"]


def state(daemon, job):
    return daemon.json("show", job)["state"]


def test_a_chain_reads_outputs_that_do_not_exist_yet_and_survives_a_kill(own, endless, sharded):
    blocker = submit(own, "check", endless)
    packed = submit(own, "compress", sharded, "packed")
    restored = submit(own, "decompress", "./packed", "restored", "--after", packed)
    shard = next(sharded.glob("*.safetensors")).name
    checked = submit(own, "verify", sharded / shard, f"restored/{shard}", "--after", restored)
    assert own.json("show", checked)["after"] == [restored]
    own.kill()
    own.start()
    own.run("cancel", blocker)
    assert own.json("wait", checked)["verdict"] == "pass"
    assert models.digests(Path("restored")) == models.digests(sharded)
    assert own.sql("SELECT * FROM dependencies") == [(restored, packed), (checked, restored)]


def test_it_waits_for_every_one_even_with_workers_free(daemon, endless, model):
    done, blocker = daemon.json("check", model)["job"], submit(daemon, "check", endless)
    job = submit(daemon, "check", model, "--after", done, "--after", blocker, "--priority", 5)
    daemon.run("check", model)
    assert state(daemon, job) == "queued"
    daemon.run("cancel", blocker)
    assert daemon.json("wait", job, status=2)["started_at"] is None


def test_a_failure_cancels_what_depends_on_it_and_nothing_else(own, endless, model):
    blocker = submit(own, "check", endless)
    failing = submit(own, "compress", model, "m.qz", "--codec", "tq3", "--max-relative-mse", 1e-9)
    second = submit(own, "decompress", "m.qz", "m.safetensors", "--after", failing)
    third = submit(own, "check", "m.safetensors", "--after", second)
    own.run("pause", third)
    other = submit(own, "check", model)
    own.run("cancel", blocker)
    ended = own.json("wait", "--all", status=2)
    assert [(job["job"], job["state"], job["verdict"]) for job in ended] == [
        (failing, "done", "fail"),
        (second, "cancelled", None),
        (third, "cancelled", None),
        (other, "done", "pass"),
    ]
    assert ended[1]["error"]["code"] == "cancelled"
    assert f"after job {failing}" in ended[1]["error"]["message"]


def test_a_job_that_had_failed_already_cancels_it_too(daemon, model):
    gate = ["--codec", "tq3", "--max-relative-mse", 1e-9]
    failed = daemon.json("compress", model, "m.qz", *gate, status=1)["job"]
    done = daemon.run("decompress", "m.qz", "out.safetensors", "--after", failed, status=2)
    assert f"was cancelled: it was to run after job {failed}" in done.stderr
    assert daemon.json("show")["state"] == "cancelled"
    assert "retry that one first" in daemon.run("retry", status=2).stderr


def test_both_can_be_retried(own, endless, model):
    blocker = submit(own, "check", endless)
    first = submit(own, "compress", model, "m.qz")
    second = submit(own, "verify", model, "m.qz", "--after", first)
    own.run("cancel", first)
    eventually(lambda: state(own, second) == "cancelled", "the dependent to be cancelled")
    own.run("retry", first)
    own.run("retry", second)
    own.run("cancel", blocker)
    assert own.json("wait", second)["verdict"] == "pass"


def test_a_success_is_remembered_after_its_job_is_removed(own, endless, model):
    first = own.json("check", model)["job"]
    blocker = submit(own, "check", endless)
    second = submit(own, "check", model, "--after", first)
    own.run("rm", first)
    own.kill()
    own.start()
    own.run("cancel", blocker)
    assert own.json("wait", second)["verdict"] == "pass"


def test_it_may_replace_what_the_earlier_job_reads(own, endless, model):
    own.run("compress", model, "m.qz")
    blocker = submit(own, "check", endless)
    reader = submit(own, "check", "m.qz")
    again = ["compress", model, "m.qz", "--force"]
    assert own.json(*again, "--detach", status=2)["error"]["code"] == "output_conflict"
    writer = submit(own, *again, "--after", reader)
    own.run("cancel", blocker)
    own.run("wait", reader, writer)


def test_refusals(daemon, refused, endless, model):
    blocker = submit(daemon, "check", endless)
    writer = submit(daemon, "compress", model, "m.qz", "--after", blocker)
    refused("check", model, "--after", 999999, code="no_such_job", words=["999999"])
    refused("check", model, "--after", "last", code="invalid_request", words=["job id"])
    refused("check", "mistyped.qz", "--after", writer, code="not_found", words=["mistyped.qz"])
    refused("check", "m.qz", "--after", writer, "--dry-run", code="wrong_state")
    refused("decompress", "m.qz", model, "--after", writer, code="output_exists")
    part = ["--part", "1/2", "--parts", "work", "--after", writer]
    refused("compress", model, "p.qz", *part, code="invalid_request", words=["--after"])
    daemon.run("cancel", blocker)
