"""The installed units, under a real systemd in namespaces of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import emulation, models, systemd, transcripts
from support.daemon import BUILD, eventually
from support.prometheus import samples
from support.systemd import MEMBER

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def stage():
    with systemd.installed() as folder:
        yield folder


@pytest.fixture
def machine(stage):
    with systemd.boot(stage) as booted:
        yield booted


@pytest.mark.extended
@pytest.mark.parametrize("name", ["quantd.service", "quantd-metrics.service"])
def test_the_shared_units_are_locked_down(stage, name):
    unit = stage / "usr/local/lib/systemd/system" / name
    subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=25", unit],
        check=True,
        capture_output=True,
    )


@pytest.mark.extended
def test_the_shared_daemon(machine):
    config = machine.set_up_shared_daemon("WatchdogSec=3\nRestartSec=0")
    machine.run(
        "systemd-analyze",
        "verify",
        "--man=no",
        "--recursive-errors=no",
        "quantd.service",
        "quantd.socket",
        "quantd-nvidia.service",
        "quantd@member.service",
    )
    machine.run("systemctl", "enable", "quantd")
    machine.run("systemctl", "start", "quantd.socket")
    assert machine.show("quantd", "ActiveState") == "inactive"

    models.save_sharded(Path("model"), models.small_tensors())
    shutil.copytree("model", machine.path("/srv/quantd/model"), copy_function=shutil.copyfile)
    machine.run(
        *MEMBER, "qctl", "compress", "/srv/quantd/model", "/srv/quantd/out", "--codec", "mlx"
    )
    assert (
        machine.run(
            *MEMBER, "sqlite3", "-readonly", "/var/lib/quantd/quantd.db", "SELECT owner FROM jobs"
        )
        == "member"
    )
    assert "member" in machine.run(*MEMBER, "qctl", "query", "SELECT owner FROM jobs")
    machine.run(*MEMBER, "rm", "-r", "/srv/quantd/out")
    assert machine.show("quantd-nvidia", "Result") == "success"
    pid = machine.show("quantd", "MainPID")
    assert machine.run("cut", "-d", " ", "-f", 19, f"/proc/{pid}/stat") == "10"
    assert machine.run("ionice", "-p", pid) == "best-effort: prio 7"

    models.save_sparse(machine.path("/srv/quantd/endless.safetensors"), {"w": ("F32", [1 << 38])})
    machine.run(*MEMBER, "qctl", "check", "/srv/quantd/endless.safetensors", "--detach")
    eventually(lambda: "job 2 is" in machine.show("quantd", "StatusText"), "the status line")
    config.write_text(config.read_text() + "memory_mib: 77\n")
    machine.run("systemctl", "reload", "quantd")

    def status():
        return json.loads(machine.run(*MEMBER, "qctl", "--json", "status"))

    eventually(lambda: status()["memory"]["limit_bytes"] == 77 << 20, "the reload")
    assert machine.show("quantd", "MainPID") == pid
    machine.run("kill", "-STOP", pid)
    eventually(lambda: machine.show("quantd", "MainPID") not in (pid, "0"), "the watchdog")
    eventually(lambda: status()["running"] == 1, "the job to go on")
    machine.run("systemctl", "stop", "quantd.service")
    assert machine.show("quantd", "Result") == "success"
    assert status()["socket"] == "/run/quantd/quantd.sock"

    lines = [
        json.loads(line)
        for line in machine.run("journalctl", "-o", "json", "-t", "quantd").splitlines()
    ]
    assert ("6", "job 1 done: pass") in [(line["PRIORITY"], line["MESSAGE"]) for line in lines]


@pytest.mark.extended
def test_the_timer_writes_metrics_and_never_starts_the_daemon(machine):
    machine.set_up_shared_daemon("")
    units = ("quantd-metrics.service", "quantd-metrics.timer")
    machine.run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *units)
    assert machine.attempt("systemctl", "start", "quantd-metrics").returncode != 0
    eventually(lambda: "node-exporter" in machine.run("journalctl", "-t", "qctl"), "the cause")
    file = machine.path("/var/lib/prometheus/node-exporter/quantd.prom")
    file.parent.mkdir(parents=True)

    def scrape():
        machine.run("systemctl", "reset-failed")
        machine.run("systemctl", "start", "quantd-metrics")
        return samples(file.read_text())

    machine.run("systemctl", "start", "quantd.socket")
    assert scrape() == {"up": 0}
    assert machine.show("quantd", "ActiveState") == "inactive"
    models.save(machine.path("/srv/quantd/m.safetensors"), models.small_tensors()).chmod(0o644)
    machine.run(*MEMBER, "qctl", "check", "/srv/quantd/m.safetensors")
    assert scrape()['jobs_finished_total{kind="check",verdict="pass"}'] == 1
    assert file.stat().st_mode & 0o777 == 0o644
    assert samples(machine.run(*MEMBER, "qctl", "metrics"))["up"] == 1

    machine.run("systemctl", "stop", "quantd.service")
    assert samples(machine.run(*MEMBER, "qctl", "metrics")) == {"up": 0}
    machine.run("systemctl", "enable", "--now", "quantd-metrics.timer")
    eventually(lambda: samples(file.read_text()) == {"up": 0}, "the timer")
    assert machine.show("quantd", "ActiveState") == "inactive"
    assert "OnUnitActiveUSec=30s" in machine.show("quantd-metrics.timer", "TimersMonotonic")
    next_run = ("quantd-metrics.timer", "NextElapseUSecMonotonic")
    eventually(lambda: machine.show(*next_run) not in ("0", "infinity"), "the next run to be set")


@pytest.mark.extended
@pytest.mark.parametrize("unit", ["quantd", "quantd@member"])
def test_nvidias_files_are_made_before_the_daemon_starts(machine, unit):
    machine.set_up_shared_daemon("")
    for name in ("nvidia-smi", "nvidia-modprobe"):
        program = machine.path(f"/usr/local/bin/{name}")
        program.write_text(
            "#!/bin/sh\nsleep 0.2\n"
            f'echo {name} "$@" $(id -u) $(grep NoNewPrivs /proc/self/status) >>/run/asked\n'
        )
        program.chmod(0o755)
    machine.run("systemctl", "start", unit)
    assert machine.path("/run/asked").read_text().splitlines() == [
        "nvidia-smi -L 0 NoNewPrivs: 0",
        "nvidia-modprobe -u -c 0 0 NoNewPrivs: 0",
    ]


@pytest.mark.extended
def test_the_shared_unit_lets_a_gpus_process_work(stage, layers):
    Path("more").mkdir()
    shutil.copy(emulation.module(), "more/gpu.so")
    with systemd.boot(stage, Path("more").absolute()) as machine:
        command = "quantd --config /usr/local/etc/quantd/quantd.yaml --state-dir /var/lib/quantd"
        machine.set_up_shared_daemon(
            f"ExecStart=\nExecStart={command} --gpu-module /opt/more/gpu.so"
        )
        machine.run("systemctl", "start", "quantd")
        shutil.copytree(layers, machine.path("/srv/quantd/model"), copy_function=shutil.copyfile)
        job = ("compress", "/srv/quantd/model", "/srv/quantd/out", *emulation.MLX)
        done = json.loads(machine.run(*MEMBER, "qctl", "--json", *job, "--device", "gpu"))
        assert done["summary"]["gpu_chunks"] == 60


@pytest.mark.extended
def test_personal_daemons(machine):
    model = "/home/member/model.safetensors"
    shutil.copyfile(models.save(Path("m"), models.small_tensors()), machine.path(model))
    machine.run("install", "-d", "-m", 700, "-o", "member", "/run/user/64002")
    in_session = (*MEMBER, "XDG_RUNTIME_DIR=/run/user/64002")

    def serves(job, pid):
        assert (
            json.loads(machine.run(*in_session, "qctl", "--json", "--no-start", "check", model))[
                "job"
            ]
            == job
        )
        assert json.loads(machine.run(*in_session, "qctl", "--json", "status"))["pid"] == int(pid())

    machine.run("systemctl", "start", "quantd@member")
    serves(1, lambda: machine.show("quantd@member", "MainPID"))
    machine.run("systemctl", "stop", "quantd@member")

    machine.path("/etc/systemd/system/manager.service").write_text(
        "[Service]\nType=notify\nUser=member\nDelegate=yes\nKillMode=mixed\n"
        "Environment=XDG_RUNTIME_DIR=/run/user/64002\nExecStart=/lib/systemd/systemd --user\n"
    )
    machine.run("systemctl", "start", "manager")
    machine.run(*in_session, "systemctl", "--user", "start", "quantd.socket")
    serves(
        2,
        lambda: machine.run(
            *in_session, "systemctl", "--user", "show", "--value", "-p", "MainPID", "quantd"
        ),
    )


def test_completion_and_manual_pages(stage):
    share = stage / "usr/local/share"

    def complete(*words):
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        script += '_qctl "$1"; echo "${COMPREPLY[@]}"'
        command = [
            "bash",
            "-c",
            script,
            share / "bash-completion/completions/qctl",
            BUILD / "qctl",
            *words,
        ]
        return subprocess.check_output(command, text=True).split()

    assert complete("res") == ["results", "resume"]
    assert complete("rm", "--o") == ["--older-than"]
    assert complete("compress", "a", "b", "--codec", "hct-i") == ["hct-int4", "hct-int8"]
    assert complete("compress", "--codec", "")[:3] == ["lossless", "lossless-fast", "trellis"]
    assert "\\-\\-older\\-than" in (share / "man/man1/qctl.1").read_text()
    assert "retention_days" in (share / "man/man5/quantd.yaml.5").read_text()


@pytest.mark.parametrize(
    ("compiler", "platform", "target"), [("hipcc", "hip", "gfx90a"), ("nvcc", "cuda", "9.0")]
)
@pytest.mark.extended
def test_the_gpu_module_builds_from_the_installed_source(stage, compiler, platform, target):
    if not shutil.which(compiler):
        pytest.skip(f"NO {compiler}")
    command = [
        stage / "usr/local/sbin/quantd-build-gpu",
        f"--{platform}",
        "--target",
        target,
        "--output",
        ".",
    ]
    source = {"QUANTD_GPU_SOURCE": str(stage / "usr/local/share/quantd/gpu-source")}
    subprocess.run(command, env=os.environ | source, check=True)
    assert b"q_gpu_module_entry" in Path(f"gpu-{platform}.so").read_bytes()


@pytest.mark.extended
def test_the_shared_box_of_the_guide(machine):
    if not (found := models.fetch_real_model(models.REAL_MODELS[:1])):
        pytest.skip("NO REAL MODEL: it could not be downloaded")
    machine.set_up_shared_daemon("", members=())
    shutil.copytree(found[1], machine.path("/home/member") / Path(found[0]).name)
    machine.run("chown", "-R", "member", "/home/member")
    machine.run("mkdir", "-p", "/var/lib/prometheus/node-exporter")
    for step in transcripts.steps_in(transcripts.section("docs/guide.md", "Run a shared box")):
        command = step.command.removeprefix("sudo ")
        account = MEMBER if command == step.command else ()
        shell = machine.inside(*account, "env", "-C", "/home/member", "USER=member", "bash", "-c")
        transcripts.follow(step._replace(command=command), shell)
    eventually(machine.path("/var/lib/prometheus/node-exporter/quantd.prom").exists, "the timer")
