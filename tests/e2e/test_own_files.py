"""The daemon's state is never an input or an output, by any route."""

import fcntl
import os
from pathlib import Path

import pytest

from support import ggufs, models
from support.daemon import Daemon, eventually

FILES = [
    "quantd.db",
    "quantd.db-wal",
    "quantd.db-shm",
    "quantd.lock",
    "quantd.owner",
    "last-run",
    "journals/*",
]


@pytest.fixture(scope="module", params=["personal", "confined"])
def own(request, tmp_path_factory):
    """With a paused job, so that there is a journal, and on the tests' disk, for hard links."""
    base = tmp_path_factory.getbasetemp()
    endless = models.save_sparse(
        tmp_path_factory.mktemp("own") / "endless.safetensors", {"w": ("F32", [1 << 38])}
    )
    roots = {"roots": base} if request.param == "confined" else {}
    with Daemon(base, checkpoint_seconds=0, **roots) as running:
        job = running.json("check", endless, "--detach")["job"]
        eventually(lambda: any((running.state / "journals").iterdir()), "a journal")
        running.run("pause", job)
        yield running


def holds_its_locks(daemon):
    for name in ("quantd.db", "quantd.db-shm"):
        with (daemon.state / name).open("r+b") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return False
    return True


def assert_refused(daemon, *arguments):
    error = daemon.json(*arguments, status=2)["error"]
    assert holds_its_locks(daemon)
    assert error["code"] == "permission_denied", error
    assert "daemon's own files" in error["message"], error


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("route", ["name", "symlink", "hard link"])
def test_as_a_model_or_an_output(own, model, name, route):
    path = target = next(own.state.glob(name))
    if route != "name":
        path = Path("link.safetensors")
        (os.symlink if route == "symlink" else os.link)(target, path)
    assert_refused(own, "inspect", path)
    assert_refused(own, "compress", path, "out.qz")
    assert_refused(own, "verify", model, path)
    assert_refused(own, "compress", model, path, "--force")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_as_a_side_file(own, link):
    llama = ggufs.save_llama(Path("llama"))
    link(own.database, "importance")
    assert_refused(own, "compress", llama, "m.gguf", "--codec", "q4_k", "--imatrix", "importance")
    folder = Path("folder")
    own.run("compress", llama, folder, "--codec", "mlx")
    (folder / "config.json").unlink()
    link(own.database, folder / "config.json")
    assert_refused(own, "compress", folder, "out")
    assert_refused(own, "inspect", folder)


@pytest.mark.parametrize("route", ["name", "symlink"])
def test_the_cache_of_evaluations(own, model, route):
    cache = own.state / "cache"
    (cache / "entry").mkdir(parents=True, exist_ok=True)
    models.save(cache / "entry/result", models.small_tensors())
    if route == "symlink":
        os.symlink(cache, "link")
        cache = Path("link")
    assert_refused(own, "inspect", cache / "entry/result")
    assert_refused(own, "compress", cache / "entry", "out")
    assert_refused(own, "compress", model, cache / "new.qz")
    assert_refused(own, "compress", model, cache / "entry/result", "--force")
    assert_refused(own, "compress", model, cache, "--force")


def test_in_a_folder(own, model):
    models.save(own.home / "model.safetensors", models.small_tensors())
    own.socket.rename("socket")  # which a model's folder may not hold either
    own.socket, socket = Path("socket"), own.socket
    try:
        assert_refused(own, "compress", own.home, "out")
    finally:
        own.socket = own.socket.rename(socket)
    assert_refused(own, "check", own.state / "journals")
    assert_refused(own, "compress", model, own.state / "journals/new.qz")
    assert own.json("compress", model, own.state / "beside.qz")["verdict"] == "pass"
