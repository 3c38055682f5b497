"""Priorities, pausing, and going on after a restart."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support import models
from support.daemon import QUANTD, ROOT, Daemon, eventually

SLOW = {"threads": 1, "cpu_kernels": "portable", "checkpoint_seconds": 0}


def state(daemon, job):
    return daemon.json("show", job)["state"]


def under_way(daemon, job, share=0.0):
    def done():
        shown = connection.call("show", job=job)
        assert shown["finished_at"] is None, "the job ended before it could be interrupted"
        return shown["bytes_done"] > share * shown["bytes_total"]

    with daemon.connect() as connection:
        eventually(done, f"job {job} to get under way")


@pytest.fixture
def long_model(sanitized):
    """Takes a slow daemon a second or two: weights, holes, weights, and a repeat of the first."""
    first, last = models.gaussian(600, 1000), models.gaussian(600, 1000, seed=1)
    weights, holes = ("BF16", [600, 1000]), ("F16", [(16 if sanitized else 320) << 10, 1000])
    path = models.save_sparse(
        Path("long.safetensors"),
        {"first": weights, "holes": holes, "last": weights, "repeat": weights},
    )
    with path.open("r+b") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        file.write(first.tobytes())
        file.seek(-2 * last.nbytes, os.SEEK_END)
        file.write(last.tobytes() + first.tobytes())
    return path


def without_job(rows):
    return [row | {"job_id": None} for row in rows]


@pytest.mark.parametrize("slots", [1, 4])
def test_a_small_urgent_job_does_not_wait_for_a_large_one(model, endless, slots):
    with Daemon(threads=1, max_running_jobs=slots) as daemon:
        large = daemon.json("check", endless, "--detach")["job"]
        under_way(daemon, large)
        assert daemon.json("compress", model, "m.qz", "--priority", 1)["verdict"] == "pass"
        eventually(lambda: state(daemon, large) == "running", "the large job to go on")


def test_equal_jobs_share_the_workers(model, endless):
    with Daemon(threads=1) as daemon:
        large = daemon.json("check", endless, "--detach")["job"]
        daemon.run("check", model)
        assert state(daemon, large) == "running"


def test_queued_jobs_start_by_priority_and_then_by_age(model, endless):
    with Daemon(max_running_jobs=1) as daemon:
        blocker = daemon.json("check", endless, "--detach", "--priority", 9)["job"]
        jobs = [
            daemon.json("check", model, "--detach", "--priority", p)["job"] for p in (-1, 0, 5, 0)
        ]
        assert daemon.json("status")["queued"] == 4
        daemon.run("cancel", blocker)
        assert len(daemon.json("wait", "--all")) == 4
        started = [
            line.split()[3] for line in daemon.log.read_text().splitlines() if " done: " in line
        ]
        assert started == [str(jobs[i]) for i in (2, 1, 3, 0)]


@pytest.mark.parametrize("kind", ["compress", "decompress", "verify"])
def test_an_interrupted_job_goes_on_to_the_same_bytes_and_results(daemon, long_model, kind):
    daemon.run("compress", long_model, "whole.qz")
    source, second = {
        "compress": (long_model, "out"),
        "decompress": ("whole.qz", "out"),
        "verify": (long_model, "whole.qz"),
    }[kind]
    with Daemon(**SLOW) as own:
        job = own.json(kind, source, second, "--detach")["job"]
        for share, interrupt in ((0.1, own.kill), (0.3, own.stop)):
            under_way(own, job, share)
            interrupt()
            assert not Path("out").exists()
            own.start()
        assert own.json("wait")["summary"]["resumed_bytes"] > 0.3 * long_model.stat().st_size
        resumed = own.json("results")
        assert not list(Path().glob(".quantd*")) + list((own.state / "journals").iterdir())
    if kind != "verify":
        assert models.digests(Path("out")) == models.digests(
            Path("whole.qz") if kind == "compress" else long_model
        )
    straight = daemon.json(kind, source, second, "--force")["job"]
    assert without_job(resumed) == without_job(daemon.json("results", straight))


def test_a_paused_job_stays_paused_across_a_restart(long_model):
    with Daemon(**SLOW) as daemon:
        job = daemon.json("compress", long_model, "out.qz", "--detach")["job"]
        under_way(daemon, job)
        assert daemon.json("pause")["state"] == "paused"
        assert daemon.json("shutdown")["unfinished_jobs"] == 1
        assert daemon.process.wait(60) == 0
        daemon.start()
        assert (state(daemon, job), daemon.json("status")["paused"]) == ("paused", 1)
        daemon.run("resume")
        assert daemon.json("wait")["summary"]["resumed_bytes"] > 0
        daemon.run("verify", long_model, "out.qz")


def source_digest(tree):
    return subprocess.check_output([tree / "lib/source_digest.sh"]).strip()


def test_a_job_starts_over_after_an_upgrade(long_model):
    """The other build has the same version, and differs only in the digest of its sources."""
    program, digest = QUANTD.read_bytes(), source_digest(ROOT)
    assert digest in program
    upgraded = Path("quantd").absolute()
    upgraded.write_bytes(program.replace(digest, b"0" * len(digest)))
    upgraded.chmod(0o700)
    with Daemon(**SLOW) as daemon:
        under_way(daemon, daemon.json("compress", long_model, "out.qz", "--detach")["job"], 0.1)
        daemon.run("pause")
        daemon.stop()
        daemon.program = upgraded
        daemon.start()
        daemon.run("resume")
        summary = daemon.json("wait")["summary"]
        assert summary["resumed_bytes"] == 0
        assert "quantd itself changed" in summary["notes"][0]
        daemon.run("verify", long_model, "out.qz")


def test_a_change_to_the_code_of_a_job_changes_the_builds_digest():
    for folder in ("common", "kernels", "lib", "workers"):
        shutil.copytree(ROOT / folder, Path("tree", folder))
    digests = [source_digest(Path("tree").absolute())]
    assert digests == [source_digest(ROOT)]
    for name in (
        "kernels/fit.h",
        "kernels/hip/module.hip",
        "lib/codecs/mlx.c",
        "workers/run/chunk.c",
    ):
        with Path("tree", name).open("a") as file:
            file.write("\n")
        digests.append(source_digest(Path("tree").absolute()))
    assert len(set(digests)) == len(digests)


def change_first_weight(path):
    """Leaves the size and the modification time as they were."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        file.write(b"\x80\x3f")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("meanwhile", ["source changes", "partial output goes"])
def test_a_job_starts_over_rather_than_mix_old_and_new(long_model, meanwhile):
    with Daemon(**SLOW) as daemon:
        under_way(daemon, daemon.json("compress", long_model, "out.qz", "--detach")["job"], 0.1)
        daemon.run("pause")
        if meanwhile == "source changes":
            change_first_weight(long_model)
        else:
            next(Path().glob(".quantd-*")).unlink()
        daemon.run("resume")
        assert daemon.json("wait")["summary"]["resumed_bytes"] == 0
        assert daemon.json("verify", long_model, "out.qz")["summary"]["diagnoses"] == {
            "identical": 4
        }


def test_a_source_that_changes_while_the_job_runs_is_refused(long_model):
    with Daemon(**SLOW) as daemon:
        under_way(daemon, daemon.json("compress", long_model, "out.qz", "--detach")["job"], 0.1)
        change_first_weight(long_model)
        assert daemon.json("wait", status=2)["error"]["code"] == "source_changed"
    assert list(Path().iterdir()) == [long_model]


def test_a_source_that_is_cut_while_the_job_runs_is_refused(daemon, endless):
    size = endless.stat().st_size
    under_way(daemon, daemon.json("compress", endless, "out.qz", "--detach")["job"])
    os.truncate(endless, 1000)
    error = daemon.json("wait", status=2)["error"]
    assert error["code"] == "truncated"
    assert '"w"' in error["message"] and f"expected {size} bytes, found 1000" in error["message"]
    assert list(Path().iterdir()) == [endless]


def test_an_output_that_appears_meanwhile_is_not_replaced(long_model):
    with Daemon(**SLOW) as daemon:
        under_way(daemon, daemon.json("compress", long_model, "out.qz", "--detach")["job"])
        Path("out.qz").write_text("someone else's")
        assert daemon.json("wait", status=2)["error"]["code"] == "output_exists"
    assert Path("out.qz").read_text() == "someone else's"


def test_a_crash_between_publishing_and_recording_loses_nothing(sharded):
    with Daemon() as daemon:
        with closing(sqlite3.connect(daemon.database)) as database:
            database.execute(
                "CREATE TRIGGER stall BEFORE UPDATE OF verdict ON job WHEN new.state = 'done' "
                "BEGIN SELECT raise(FAIL, 'stalled'); END"
            )
            daemon.run("compress", sharded, "out", "--detach")
            eventually(lambda: "stalled" in daemon.log.read_text(), "the job to publish")
            daemon.kill()
            database.execute("DROP TRIGGER stall")
        published = Path("out").stat().st_ino
        daemon.start()
        assert daemon.json("wait")["summary"]["passed"] == len(daemon.json("results")) == 6
        assert Path("out").stat().st_ino == published
        daemon.run("verify", sharded, "out")


def test_what_each_state_allows(daemon, model, endless):
    def code(*arguments):
        return daemon.json(*arguments, status=2)["error"]["code"]

    done = daemon.json("check", model)["job"]
    assert {code(verb, done) for verb in ("pause", "resume", "cancel", "retry")} == {"wrong_state"}
    running = daemon.json("check", endless, "--detach")["job"]
    assert {code(verb, running) for verb in ("rm", "retry")} == {"wrong_state"}
    assert daemon.json("cancel", running)["state"] == "cancelled"
    assert code("wait", running) == "cancelled"
    assert daemon.json("retry", running)["error"] is None
    daemon.run("pause", running)
    daemon.run("cancel", running)

    assert [job.get("removed") for job in daemon.json("rm", done, 10**9, running, status=2)] == [
        True,
        None,
        True,
    ]
    assert code("show", done) == "no_such_job"
    assert daemon.sql("SELECT count(*) FROM results WHERE job_id = ?", done) == [(0,)]
    assert daemon.json("check", model)["job"] > running


@pytest.mark.heavy
def test_a_lossy_job_that_planned_again_resumes_that_plan(daemon, long_model):
    with long_model.open("r+b") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        file.write(b"\xc0\x7f")  # a NaN
    with Daemon(threads=1, checkpoint_seconds=0) as own:
        under_way(
            own, own.json("compress", long_model, "out.qz", "--codec=tq3", "--detach")["job"], 0.1
        )
        own.kill()
        own.start()
        summary = own.json("wait")["summary"]
        assert (summary["resumed_bytes"] > 0, summary["warned"], len(own.json("results"))) == (
            True,
            1,
            4,
        )
    whole = daemon.json("compress", long_model, "whole.qz", "--codec=tq3")["summary"]
    assert (summary["relative_mse"], summary["cosine"]) == (whole["relative_mse"], whole["cosine"])
    assert whole["relative_mse"] > 0
    assert models.digests(Path("out.qz")) == models.digests(Path("whole.qz"))
