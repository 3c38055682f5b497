"""Jobs and parts on a mount whose inode numbers change, and which caches that a file is absent."""

import json
import mmap
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import models
from support.daemon import QCTL, Daemon, eventually
from support.fuse import Mount
from support.models import gaussian

pytestmark = pytest.mark.extended


@pytest.fixture
def mount():
    # On tmpfs, where a write through a mapping changes no time.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as backing,
        Mount(Path(backing), Path("mount")) as mounted,
    ):
        yield mounted


def run_part(source, share, *options, parts="work", status=0):
    command = [QCTL, "compress", source, "out.qz", *options, "--part", share, "--parts", parts]
    done = subprocess.run(
        [*command, "--json"],
        env=os.environ | {"XDG_CONFIG_HOME": os.getcwd()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout
    return json.loads(done.stdout)


def test_parts_from_nodes_that_number_the_source_differently(daemon, mount, model):
    source = Path(shutil.copy(model, mount.path))
    inodes = set()
    for share in ("1/2", "2/2"):
        inodes.add(source.stat().st_ino)
        run_part(source, share, parts=mount.path / "work")
        mount.again()
    assert len(inodes | {source.stat().st_ino}) == 3
    assert run_part(source, "1/2", parts=mount.path / "work")["processed_bytes"] == 0
    daemon.run("assemble", mount.path / "work")
    daemon.run("compress", source, "whole.qz")
    assert Path("out.qz").read_bytes() == Path("whole.qz").read_bytes()


def test_other_weights_of_the_same_size_and_times_are_noticed(daemon, mount, model):
    other = models.save(Path("other.safetensors"), models.small_tensors(seed=1), {"format": "pt"})
    source = Path(shutil.copy(model, mount.path))

    def facts():
        status = source.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    with (
        (mount.backing / source.name).open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as mapping,
    ):
        mapping[:] = model.read_bytes()
        run_part(source, "1/2")
        before = facts()
        mapping[:] = other.read_bytes()
    assert facts() == before
    run_part(source, "2/2")
    message = daemon.json("assemble", "work", status=2)["error"]["message"]
    assert "part 1 of 2 is from another source" in message


@pytest.mark.heavy
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_paused_job_goes_on_after_a_new_mount_unless_its_source_changed(mount, is_changed):
    source = models.save_sparse(mount.path / "endless.safetensors", {"w": ("F32", [1 << 38])})
    with Daemon(checkpoint_seconds=0) as own:
        job = own.json("check", source, "--detach")["job"]

        def done():
            return own.json("show", job)["bytes_done"]

        eventually(lambda: done() > 1 << 20, "some progress")
        own.run("pause", job)
        [journal] = (own.state / "journals").iterdir()
        eventually(lambda: own.json("show", job)["state"] == "paused", "the pause")
        plan, paused_at = journal.read_bytes()[:8], done()
        mount.again()
        if is_changed:
            with source.open("r+b") as file:
                file.seek(1 << 30)
                file.write(b"\1")
        own.run("resume", job)
        eventually(lambda: done() > paused_at, "more progress")
        own.run("pause", job)
        eventually(lambda: own.json("show", job)["state"] == "paused", "the pause")
        assert (journal.read_bytes()[:8] != plan) == is_changed


def test_force_knows_its_directory_after_a_new_mount(daemon, mount, sharded):
    output = mount.path / "restored"
    daemon.run("decompress", sharded, output)
    mount.again()
    daemon.run("decompress", sharded, output, "--force")
    assert models.digests(output) == models.digests(sharded)

    shutil.rmtree(output)
    shutil.copytree(sharded, output, copy_function=shutil.copy)
    error = daemon.json("decompress", sharded, output, "--force", status=2)["error"]
    assert "no job wrote" in error["message"]


def test_assemble_outwaits_a_cached_absence(daemon, model):
    with Mount(Path("backing"), Path("mount"), absence_seconds=2) as mount:
        for share in ("1/2", "2/2"):
            run_part(model, share, parts=mount.path / "work")
        mount.again()
        written = mount.backing / "work/part-2.data"
        written.rename("elsewhere")
        assert not (mount.path / "work/part-2.data").exists()
        Path("elsewhere").rename(written)
        daemon.run("assemble", mount.path / "work")
    daemon.run("verify", model, "out.qz")


SBATCH = """#!/bin/sh
# The job ends on another node, after this one has looked for its result.
case "$*" in *assemble)
    echo '{"state": "done", "verdict": "pass"}' >backing/work/result.json
esac
echo 7
"""


@pytest.mark.heavy
def test_slurm_outwaits_a_cached_absence_of_the_result(daemon, model):
    for name, text in {"sbatch": SBATCH, "squeue": "#!/bin/sh\n"}.items():
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    with Mount(Path("backing"), Path("mount"), absence_seconds=6) as mount:
        words = ("--tasks", 2, "--parts", mount.path / "work", "--", "verify", model, model)
        environment = os.environ | {"PATH": f"{Path.cwd()}:{os.defpath}"}
        assert daemon.json("slurm", *words, env=environment)["verdict"] == "pass"


@pytest.fixture
def small_disk():
    """Of 6 MiB."""
    path = Path("small").absolute()
    path.mkdir()
    mounting = ["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", path]
    if subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("NO SMALL DISK: mounting one needs root")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def test_parts_are_refused_unless_all_of_them_fit(small_disk):
    source = models.save(Path("w.safetensors"), {"w": gaussian(8192, 1024)})
    error = run_part(source, "1/4", parts=small_disk, status=2)["error"]
    assert error["code"] == "no_space" and f"{small_disk} has 6.3 MB free" in error["message"]
    assert not list(small_disk.glob("*.data"))

    # Over 4 MB in all, so the later parts fit only if what is written counts.
    for part in range(1, 5):
        run_part(source, f"{part}/4", "--codec", "tq4", parts=small_disk)
    assert sum(file.stat().st_size for file in small_disk.glob("*.data")) > 4 << 20


def test_parts_that_fit_once_compressed_are_not_refused(small_disk):
    source = models.save_sparse(Path("zeros.safetensors"), {"w": ("F32", [1 << 22])})
    run_part(source, "1/1", parts=small_disk)


def test_slurm_wants_room_for_the_parts_and_the_output(daemon, small_disk):
    source = models.save(Path("w.safetensors"), {"w": gaussian(8192, 1024)})
    job = ("compress", source, small_disk / "out.qz", "--codec", "tq4")
    no_slurm = os.environ | {"PATH": "/nowhere"}
    error = daemon.json("slurm", "--tasks", 2, "--", *job, status=2, env=no_slurm)["error"]
    assert error["code"] == "no_space" and "the parts and the output" in error["message"]
    assert not list(small_disk.iterdir())
    elsewhere = ("--tasks", 2, "--parts", "work", "--", *job)
    error = daemon.json("slurm", *elsewhere, status=2, env=no_slurm)["error"]
    assert "sbatch did not take" in error["message"]
