"""`qctl metrics`, judged by promtool and by the database."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from support import emulation, models
from support.daemon import PATIENCE, QCTL, ROOT, Daemon, eventually, listen
from support.prometheus import promtool, samples

MANUAL = ROOT / "docs/monitoring.md"


def scrape(daemon):
    return samples(daemon.run("metrics").stdout)


def finished(metrics):
    pattern = re.compile(r'jobs_finished_total\{kind="(\w+)",verdict="(\w+)"\}')
    matches = {pattern.fullmatch(series): value for series, value in metrics.items() if value}
    return {match.groups(): value for match, value in matches.items() if match}


def test_counters_agree_with_the_database_and_never_fall(model, endless):
    with Daemon() as own:
        assert scrape(own)['jobs_finished_total{kind="verify",verdict="fail"}'] == 0
        own.run("compress", model, "a.qz")
        own.run("compress", model, "b.qz")
        other = models.save(Path("other.safetensors"), models.small_tensors(1))
        failed = own.json("verify", model, other, status=1)["job"]
        own.run("cancel", own.json("check", endless, "--detach")["job"])
        Path("cut.qz").write_bytes(Path("a.qz").read_bytes()[:-100])
        own.run("decompress", "cut.qz", "out", status=2)

        metrics = scrape(own)
        rows = own.sql("SELECT kind, coalesce(verdict, state), count(*) FROM jobs GROUP BY 1, 2")
        expected = {(kind, end.replace("failed", "error")): count for kind, end, count in rows}
        assert finished(metrics) == expected
        assert {end for _, end in expected} == {"pass", "fail", "cancelled", "error"}
        assert metrics['output_bytes_total{kind="compress"}'] == 2 * Path("a.qz").stat().st_size
        assert metrics['processed_bytes_total{kind="compress"}'] == 2 * model.stat().st_size
        [(seconds,)] = own.sql(
            "SELECT sum(json_extract(summary, '$.seconds')) FROM jobs WHERE kind = 'compress'"
        )
        assert metrics['job_seconds_total{kind="compress"}'] == pytest.approx(seconds)
        assert metrics["database_size_bytes"] == own.database.stat().st_size
        assert metrics["database_wal_bytes"] == Path(f"{own.database}-wal").stat().st_size
        assert 1 << 20 < metrics["resident_memory_bytes"] < 2 * own.peak_memory()

        own.run("retry", failed)
        own.run("wait", failed, status=1)
        own.run("rm", failed)
        own.run("rm", "--older-than", "0s")
        assert own.sql("SELECT * FROM jobs") == []
        assert finished(scrape(own)) == expected | {("verify", "fail"): 2}


def test_the_queue(endless):
    with Daemon(max_running_jobs=1, memory_mib=77) as own:
        assert scrape(own)["oldest_queued_job_age_seconds"] == 0
        jobs = [own.json("check", endless, "--detach")["job"] for _ in range(4)]
        own.run("pause", jobs[1])
        with closing(sqlite3.connect(own.database, timeout=PATIENCE)) as database, database:
            for job, days in zip(jobs, (9, 8, 2, 1), strict=True):
                when = f"strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-{days} days')"
                database.execute(f"UPDATE job SET submitted_at = {when} WHERE id = ?", (job,))
        eventually(lambda: scrape(own)["remaining_bytes"], "the job to start")
        metrics = scrape(own)
        counts = [metrics[f'jobs{{state="{state}"}}'] for state in ("running", "paused", "queued")]
        assert counts == [1, 1, 2]
        assert metrics["oldest_queued_job_age_seconds"] // 86400 == 2
        assert 1 << 39 < metrics["remaining_bytes"] <= endless.stat().st_size
        assert (metrics["max_running_jobs"], metrics["memory_limit_bytes"]) == (1, 77 << 20)
        assert (metrics["up"], metrics["database_ok"]) == (1, 1)
        assert abs(metrics["start_time_seconds"] - own.log.stat().st_mtime) < 3600
        answer = own.json("metrics")
        assert (answer["up"], answer["queued"], answer["store"]["ok"]) == (True, 2, True)


def test_a_scrape_reads_no_ended_job(model):
    def bytes_read_by_a_scrape():
        def bytes_read():
            return int(Path(f"/proc/{own.process.pid}/io").read_text().split()[1])

        before = bytes_read()
        assert scrape(own)["database_ok"] == 1
        return bytes_read() - before

    with Daemon() as own:
        own.run("check", model)
        few = bytes_read_by_a_scrape()
        columns = "kind, source, options, priority, owner, owner_uid, token, state, verdict"
        columns += ", summary, submitted_at, finished_at"
        with closing(sqlite3.connect(own.database, timeout=PATIENCE)) as database, database:
            copy = f"INSERT INTO job ({columns}) SELECT {columns} FROM job WHERE id = 1"
            database.executemany(copy, [()] * 10_000)
        assert bytes_read_by_a_scrape() < few + (64 << 10)


def test_promtool_accepts_a_daemon_with_a_gpu_and_the_manual_lists_every_metric(layers):
    with emulation.Emulation() as own:
        job = own.json("compress", layers, "out", *emulation.MLX, "--device", "gpu")
        text = own.run("metrics").stdout
    metrics = samples(text)
    assert (metrics['gpus{state="ready"}'], metrics['gpus{state="failed"}']) == (1, 0)
    assert metrics['gpu_chunks_total{device="gpu0"}'] == job["summary"]["gpu_chunks"] == 60
    written = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"\bquantd_\w+", MANUAL.read_text())) == written
    promtool("check", "metrics", text=text)


def test_a_label_stays_text():
    def answer():
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as lines:
            reply = {"id": json.loads(lines.readline())["id"], "result": {"version": 'a"\\\n} 1'}}
            connection.sendall(json.dumps(reply).encode() + b"\n")

    with listen("mock") as listener:
        threading.Thread(target=answer, daemon=True).start()
        text = subprocess.check_output([QCTL, "--socket", "mock", "metrics"], text=True)
    assert samples(text)[r'build_info{version="a\"\\\n} 1",kernels=""}'] == 1
    promtool("check", "metrics", text=text)


def test_the_rules_in_the_manual():
    [rules] = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.S)
    Path("rules.yml").write_text(rules)
    promtool("check", "rules", "rules.yml")


def test_the_file_is_replaced_whole_and_never_left_stale():
    file = Path("quantd.prom")
    with Daemon() as own:
        assert own.run("metrics", "-o", file).stdout == ""
        with file.open() as earlier:
            own.kill()
            assert own.run("metrics", "-o", file).stderr == ""
            assert samples(earlier.read())["up"] == 1
        assert samples(file.read_text()) == {"up": 0}
        assert own.json("metrics", "-o", file) == {"up": False}
    assert os.listdir() == [file.name]
    promtool("check", "metrics", text=file.read_text())


def test_a_daemon_that_cannot_be_asked_is_down_and_is_trouble():
    done = subprocess.run(
        [QCTL, "--json", "--socket", "x" * 200, "metrics", "-o", "file"], capture_output=True
    )
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["up"]) == (2, False)
    assert answer["error"]["message"].encode() in done.stderr
    assert samples(Path("file").read_text()) == {"up": 0}


@pytest.mark.extended
@pytest.mark.heavy
def test_a_stuck_daemon_is_down():
    with Daemon() as own:
        own.process.send_signal(signal.SIGSTOP)
        try:
            done = own.run("metrics", status=2)
        finally:
            own.process.send_signal(signal.SIGCONT)
    assert samples(done.stdout) == {"up": 0} and "no answer" in done.stderr


def test_other_files_are_not_replaced(daemon, model):
    before = model.read_bytes()
    assert "--force" in daemon.run("metrics", "-o", model, status=2).stderr
    assert model.read_bytes() == before
    os.mkfifo("pipe")
    assert "regular file" in daemon.run("metrics", "-o", "pipe", "--force", status=2).stderr
    assert "absent/file" in daemon.run("metrics", "-o", "absent/file", status=2).stderr
    daemon.run("metrics", "-o", model, "--force")
    assert samples(model.read_text())["up"] == 1


def test_a_scrape_connects_only_where_a_daemon_runs():
    """A socket that listens with no daemon behind it is what systemd holds."""
    with listen("quantd.sock") as listener:
        listener.setblocking(False)
        text = subprocess.check_output([QCTL, "--socket", "quantd.sock", "metrics"], text=True)
        assert samples(text) == {"up": 0}
        with pytest.raises(BlockingIOError):
            listener.accept()
    with Daemon() as own:
        own.stop()
        own.socket = own.home / "quantd.sock"
        own.start()
        assert scrape(own)["up"] == 1


def test_a_scrape_leaves_the_idle_socket_of_another_session_alone(user):
    state = user.home / ".local/state/quantd"
    state.mkdir(parents=True)
    with listen(state / "quantd.sock") as listener:
        listener.setblocking(False)
        assert samples(user.run("metrics", XDG_RUNTIME_DIR=user.runtime)) == {"up": 0}
        with pytest.raises(BlockingIOError):
            listener.accept()
    user.daemon()
    assert samples(user.run("metrics", XDG_RUNTIME_DIR=user.runtime))["up"] == 1


def test_scrapes_do_not_keep_an_idle_daemon():
    def has_left():
        own.run("metrics", status=None)
        time.sleep(0.1)
        return own.process.poll() is not None

    with Daemon(idle_exit_seconds=1) as own:
        eventually(has_left, "the daemon to leave")
        assert "stopping: idle" in own.log.read_text()
