"""Runtimes that abort, hang, run short of memory or come late, and how their devices come back."""

import os
import shutil
import signal
import time
from pathlib import Path

import jsonschema
import pytest

from support import emulation, models
from support.daemon import eventually, has_ended
from support.emulation import MLX, Emulation, devices, refusal
from support.schema import SCHEMA

FOREVER = 86400
HANGS = "gave no answer in 1 second and seems to hang"


def shut_down(daemon):
    children = eventually(daemon.children, "a device's process")
    daemon.run("shutdown")
    daemon.stop()
    assert "without waiting any longer" not in daemon.log.read_text()
    assert all(map(has_ended, children))


def start_hung_job(daemon, layers):
    daemon.inject("hang 3")
    job = daemon.json("compress", layers, "out", *MLX, "--device", "gpu", "--detach")["job"]
    eventually(lambda: daemon.gpus()[0]["load"], "work to reach the GPU")
    return job


@pytest.mark.parametrize("fault", ["old_no_code 1", "no_code 1"])
def test_a_card_without_code_names_its_target(layers, fault):
    with Emulation(fault=f"{fault} 0") as daemon:
        for text in (daemon.run("status").stdout, refusal(daemon, layers)):
            assert "no code for gfx1036;" in text and "--target gfx1036`" in text
        assert devices(daemon.results("compress", layers, "out", *MLX)) == {"cpu"}
        daemon.inject("")
        daemon.reload()
        daemon.await_states("ready")
        assert daemon.gpus()[0]["name"] == "emulated wave-32 GPU"


@pytest.mark.parametrize("fault", ["old_no_code", "abort_at_start", "abort"])
def test_a_card_that_crashes_the_runtime_leaves_the_next_working(layers, fault):
    with Emulation(devices=2, fault=f"{fault} 1 0") as daemon:
        daemon.await_states("failed", "ready")
        assert devices(daemon.same_as_cpu("compress", layers, "out", *MLX)) == {"gpu1"}
        schema = {"$defs": SCHEMA["$defs"], "$ref": "#/$defs/status"}
        jsonschema.validate(daemon.json("status"), schema)


@pytest.mark.heavy
@pytest.mark.extended
def test_selftest_fails_a_card_that_is_out_and_tests_the_next():
    with Emulation(devices=2, fault="old_no_code 1 0") as daemon:
        first, *rest = daemon.json("selftest", "--device", "gpu", status=1)
        assert (first["device"], first["verdict"]) == ("gpu0", "fail")
        assert "gfx1036" in first["measure"]
        assert {(row["device"], row["verdict"] == "fail") for row in rest} == {("gpu1", False)}


def test_the_daemon_never_loads_a_runtime(layers):
    with Emulation() as daemon:
        daemon.run("compress", layers, "out", *MLX, "--device", "gpu")
        assert "gpu-emulated" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_a_driver_that_comes_late_is_found_on_reload(layers):
    with Emulation(devices=None) as daemon:
        assert f"{daemon.control}/devices cannot be opened" in daemon.json("status")["why_no_gpu"]
        for count in (1, 2):
            (daemon.control / "devices").write_text(str(count))
            daemon.reload()
            daemon.await_states(*["ready"] * count)
        assert daemon.log.read_text().count("gpu0 is ready") == 1
        assert "cpu" not in devices(daemon.same_as_cpu("compress", layers, "out", *MLX))


@pytest.mark.parametrize("full_at_start", [True, False])
def test_a_full_card_is_tried_again_when_it_is_wanted(layers, full_at_start):
    with Emulation(fault="allocate 1" if full_at_start else "", gpu_retry_seconds=1) as daemon:
        if not full_at_start:
            daemon.inject("allocate 1")
            assert devices(daemon.same_as_cpu("compress", layers, "out", *MLX)) == {"cpu"}
        assert "out for now" in refusal(daemon, layers)
        assert "out for now" in daemon.run("status").stdout
        daemon.inject("")
        eventually(lambda: daemon.gpus()[0]["retry_seconds"] == 0, "the time to pass")
        assert daemon.gpus()[0]["state"] == "failed"
        assert devices(daemon.same_as_cpu("compress", layers, "out", *MLX)) == {"gpu0"}


def test_a_card_too_full_to_be_listed_is_looked_for_again(layers):
    with Emulation(fault="count 1", gpu_retry_seconds=1) as daemon:
        assert "starting the runtime failed (out of memory)" in refusal(daemon, layers)
        daemon.inject("")
        job = ("compress", layers, "out", *MLX, "--device", "gpu")
        eventually(lambda: daemon.run(*job, status=None).returncode == 0, "another search")


def test_a_full_card_is_left_alone_until_its_time(layers):
    with Emulation(fault="allocate 1", gpu_retry_seconds=FOREVER) as daemon:
        daemon.inject("")
        assert "can be tried again in 86" in refusal(daemon, layers)


def test_a_card_that_has_room_again_joins_the_running_job(endless):
    with Emulation(gpu_retry_seconds=1, threads=1) as daemon:
        daemon.inject("allocate 1")
        job = daemon.json("verify", endless, endless, "--device", "gpu", "--detach")["job"]
        eventually(lambda: daemon.json("show", job)["bytes_done"], "the CPU to carry on")
        assert not daemon.gpus()[0]["chunks"]
        daemon.inject("")
        eventually(lambda: daemon.gpus()[0]["chunks"], "the card to join")
        daemon.run("cancel", job)


def test_a_fault_that_lasts_as_long_as_its_process_is_cleared_by_a_reload(layers):
    with Emulation(gpu_retry_seconds=1) as daemon:
        daemon.inject("wait 2")
        daemon.run("compress", layers, "first", *MLX, "--device", "gpu")
        daemon.inject("")
        assert (daemon.gpus()[0]["state"], daemon.gpus()[0]["retry_seconds"]) == ("failed", None)
        daemon.reload()
        assert devices(daemon.same_as_cpu("compress", layers, "out", *MLX)) == {"gpu0"}


def test_a_module_that_is_replaced_is_tested_before_it_gets_work(layers):
    copy = Path(shutil.copy(emulation.module(32), "module.so")).resolve()
    with emulation.GpuDaemon(copy, gpu_memory_mib=40, gpu_retry_seconds=FOREVER) as daemon:
        copy.unlink()
        shutil.copy(emulation.module(64), copy)
        assert devices(daemon.same_as_cpu("compress", layers, "out", *MLX)) == {"cpu"}
        assert "module has changed" in daemon.gpus()[0]["trouble"]
        daemon.reload()
        daemon.await_states("ready")
        assert daemon.gpus()[0]["wave_size"] == 64


@pytest.mark.parametrize("fault", ["hang_at_start 1", "hang 1"])
def test_a_device_that_hangs_in_its_probe_is_given_up(layers, fault):
    with Emulation(fault=f"{fault} 0", settles=False, gpu_patience_seconds=1) as daemon:
        assert HANGS in refusal(daemon, layers)
        eventually(lambda: not daemon.children(), "its process to end")


def test_a_driver_that_fails_for_every_card_is_listed_once():
    with Emulation(devices=4, fault="abort_at_start 1") as daemon:
        (gpu,) = daemon.gpus()
        assert "the runtime cannot start" in gpu["trouble"]
        (daemon.control / "devices").write_text("0")
        daemon.reload()
        daemon.await_states()


def test_the_cpu_finishes_a_job_whose_device_hangs(layers):
    with Emulation() as daemon:
        daemon.run("compress", layers, "cpu", *MLX, "--device", "cpu")
        with (daemon.home / "quantd.yaml").open("a") as settings:
            started = time.monotonic()
            job = start_hung_job(daemon, layers)
            settings.write("gpu_patience_seconds: 1\n")
        daemon.reload()
        assert daemon.json("wait", job)["state"] == "done"
        assert time.monotonic() - started >= 1 and HANGS in daemon.log.read_text()
        assert "cpu" in {row["device"] for row in daemon.json("results", job)}
        assert models.digests(Path("out")) == models.digests(Path("cpu"))


def test_a_hung_device_holds_up_neither_cancel_nor_shutdown(layers):
    with Emulation(gpu_patience_seconds=FOREVER) as daemon:
        job = start_hung_job(daemon, layers)
        daemon.run("cancel", job)
        eventually(lambda: daemon.json("show", job)["state"] == "cancelled", "the cancel")
        assert devices(daemon.results("compress", layers, "auto", *MLX)) == {"cpu"}
        shut_down(daemon)


@pytest.mark.parametrize("fault", ["hang_at_start 1", "hang 1"])
def test_a_hung_probe_holds_up_neither_cancel_nor_shutdown(layers, fault):
    with Emulation(gpu_patience_seconds=FOREVER) as daemon:
        job = start_hung_job(daemon, layers)
        children = daemon.children()
        daemon.kill()
        eventually(lambda: all(map(has_ended, children)), "its process to follow the daemon")
        daemon.inject(fault)
        daemon.start()
        eventually(lambda: daemon.json("show", job)["state"] == "running", "the job to go on")
        daemon.run("cancel", job)
        eventually(lambda: daemon.json("show", job)["state"] == "cancelled", "the cancel")
        assert devices(daemon.results("compress", layers, "auto", *MLX)) == {"cpu"}
        with daemon.connect() as waiting:
            waiting.send("selftest", device="gpu")
            shut_down(daemon)


def test_a_process_that_is_killed_costs_only_its_chunks(layers):
    with Emulation(gpu_patience_seconds=FOREVER) as daemon:
        job = start_hung_job(daemon, layers)
        (child,) = daemon.children()
        os.kill(child, signal.SIGKILL)
        assert "crashed or was killed" in daemon.json("wait", job)["summary"]["notes"][0]
