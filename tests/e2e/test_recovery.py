"""Crashes, restarts, reloads, full disks and old jobs."""

import fcntl
import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from support import models
from support.daemon import PATIENCE, QCTL, Daemon, eventually
from support.emulation import Emulation


def die_of(daemon, number, *running):
    for job in running:
        state = "SELECT state FROM jobs WHERE job_id = ?"
        eventually(lambda job=job, state=state: daemon.sql(state, job) == [("running",)], "the job")
    daemon.running = False
    daemon.process.send_signal(number)
    assert daemon.process.wait(PATIENCE) != 0
    daemon.start()


def test_a_job_that_crashes_the_daemon_three_times_is_given_up_alone(endless):
    with Daemon() as daemon:
        guilty = daemon.json("compress", endless, "out.qz", "--detach")["job"]
        bystander = daemon.json("check", endless, "--detach")["job"]
        for number in (signal.SIGKILL,) * 3 + (signal.SIGABRT,) * 2:
            die_of(daemon, number, guilty, bystander)
        assert daemon.json("show", bystander)["state"] == "queued"
        die_of(daemon, signal.SIGABRT, guilty)
        assert daemon.json("wait", guilty, status=2)["error"]["code"] == "crashed"
        assert os.listdir() == [endless.name]
        daemon.run("cancel", bystander)
        daemon.run("retry", guilty)
        die_of(daemon, signal.SIGABRT, guilty)
        assert daemon.json("show", guilty)["error"] is None
        daemon.run("cancel", guilty)


def test_a_waiting_client_reconnects(endless):
    with Daemon() as daemon:
        command = daemon.command("--json", "check", endless)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as client:
            die_of(daemon, signal.SIGKILL, 1)
            assert "waiting up to" in client.stderr.readline()
            daemon.stop()
            daemon.start()
            daemon.run("cancel", 1)
            job = json.load(client.stdout)
        assert (job["job"], job["state"], len(daemon.json("jobs"))) == (1, "cancelled", 1)


def test_a_waiting_client_starts_a_personal_daemon_that_died(endless, tmp_path_factory):
    home = tmp_path_factory.mktemp("h")
    environment = os.environ | dict.fromkeys(
        ("XDG_STATE_HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"), str(home)
    )

    def running():
        done = subprocess.run([QCTL, "--json", "status"], env=environment, capture_output=True)
        status = json.loads(done.stdout)
        return status.get("running") and status["pid"]

    with subprocess.Popen([QCTL, "check", endless, "--reconnect", "1"], env=environment) as client:
        first = eventually(running, "the first daemon")
        os.kill(first, signal.SIGKILL)
        eventually(lambda: running() not in (None, 0, first), "the second")
        subprocess.run([QCTL, "shutdown"], env=environment, check=True)
    assert client.returncode == 2 and not running()


def test_sigterm_does_not_wait_for_a_gpu_that_hangs(model):
    with Emulation() as daemon:
        (daemon.control / "stall").touch()
        daemon.run("verify", model, model, "--device", "gpu", "--detach")
        eventually(lambda: daemon.gpus()[0]["load"], "work to reach the GPU")
        daemon.stop()
        (daemon.control / "stall").unlink()
        daemon.start()
        assert daemon.json("wait")["verdict"] == "pass"


def test_space_is_checked_before_work_starts(refused):
    huge = models.save_sparse(Path("huge.safetensors"), {"w": ("F16", [1 << 20, 1 << 22])})
    refused("decompress", huge, "out", "--dtype", "f32", code="no_space", words=["17.6 TB", "free"])


@pytest.mark.heavy
@pytest.mark.extended
def test_a_locked_database_holds_a_job_up_and_loses_nothing(model):
    with Daemon(max_running_jobs=1) as daemon:
        endless = models.save_sparse(
            Path("endless.safetensors"), {"a": ("U8", [1 << 30]), "b": ("U8", [1 << 32])}
        )
        job = daemon.json("check", endless, "--detach")["job"]
        with closing(sqlite3.connect(daemon.database, timeout=PATIENCE)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert "another program" in daemon.run("check", model, status=2).stderr
            eventually(lambda: "is waiting" in daemon.log.read_text(), "the job to wait")
            assert daemon.json("status")["running"] == 1
        assert daemon.json("wait", job)["summary"]["passed"] == 2


def age(daemon, job, days):
    with closing(sqlite3.connect(daemon.database, timeout=PATIENCE)) as database, database:
        when = f"strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-{days} days')"
        database.execute(f"UPDATE job SET finished_at = {when} WHERE id = ?", (job,))


def reload(daemon, text):
    before = daemon.log.read_text().count("the settings")
    with (daemon.home / "quantd.yaml").open("a") as file:
        file.write(text)
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.log.read_text().count("the settings") > before, "the reload")
    return daemon.log.read_text()


def test_old_jobs_are_removed_by_command_and_by_setting(model, endless):
    with Daemon() as daemon:
        for job, days in enumerate((40, 20, 8, 0.1), 1):
            daemon.run("compress", model, f"{job}.qz")
            age(daemon, job, days)
        daemon.run("check", endless, "--detach")
        for wrong in ("30", "3M", "-1d", "d"):
            assert "30d" in daemon.run("rm", "--older-than", wrong, status=2).stderr
        assert daemon.json("rm", "--older-than", "4 weeks") == {"removed": 1}
        reload(daemon, "retention_days: 7\n")
        eventually(lambda: daemon.sql("SELECT DISTINCT job_id FROM results") == [(4,)], "the rest")
        assert daemon.run("rm", "--older-than", "0s").stdout == "removed 1 job\n"
        assert [job["job"] for job in daemon.json("jobs")] == [5] and Path("1.qz").exists()


def test_a_reload_applies_what_it_can_and_survives_a_mistake(model, endless):
    with Daemon(max_running_jobs=1) as daemon:
        for _ in range(2):
            daemon.run("check", endless, "--detach")
        (daemon.home / "quantd.yaml").write_text("max_running_jobs: 2\nthreads: 3\ngpus: none\n")
        assert "threads takes effect when quantd restarts" in reload(daemon, "")
        eventually(lambda: daemon.json("status")["running"] == 2, "the second job to start")
        reload(daemon, f"roots: [{daemon.home}/elsewhere]\n")
        assert "outside" in daemon.run("check", model, status=2).stderr
        assert "quantd.yaml:5: unknown key" in reload(daemon, "rots: []\n")
        assert daemon.json("status")["roots"] == [f"{daemon.home}/elsewhere"]


def test_a_restart_waits_for_a_lock_that_outlives_the_killed_daemon():
    """The test holds it, as a child does that has not yet executed its program."""
    with Daemon() as daemon:
        daemon.kill()
        with (daemon.state / "quantd.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            daemon.launch()
            time.sleep(0.3)
        eventually(daemon.answers, "the daemon to start")


def test_a_restart_gives_up_on_a_lock_that_is_never_released():
    with Daemon() as daemon:
        daemon.kill()
        with (daemon.state / "quantd.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            daemon.launch()
            daemon.running = False
            assert daemon.process.wait(PATIENCE) != 0
        assert f"is already using {daemon.state}" in daemon.log.read_text()
