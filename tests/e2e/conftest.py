import json
import os
import tempfile
from pathlib import Path

import pytest

from support import checkpoints, models
from support.daemon import BUILD
from support.emulation import Emulation, GpuDaemon
from support.user import User

pytest.register_assert_rewrite("support.oracle")


@pytest.fixture
def model():
    return models.save(Path("model.safetensors"), models.small_tensors(), {"format": "pt"})


@pytest.fixture
def sharded():
    return models.save_sharded(Path("sharded"), models.small_tensors())


@pytest.fixture
def endless():
    """A terabyte of holes: a job on it runs until the test ends it."""
    return models.save_sparse(Path("endless.safetensors"), {"w": ("F32", [1 << 38])})


@pytest.fixture
def user():
    for taken in ("/run/quantd/quantd.sock", f"/run/user/{os.geteuid()}/quantd.sock"):
        if Path(taken).exists():
            pytest.skip(f"A DAEMON LISTENS ON {taken}, which qctl would use")
    with tempfile.TemporaryDirectory(prefix="quantd-") as folder:
        found = User(Path(folder))
        yield found
        found.end_all()


@pytest.fixture
def refused(daemon):
    """Runs a job that must be refused with these words, and must leave no file behind."""

    def run(*arguments, code, words=()):
        before = sorted(os.listdir())
        job = daemon.json(*arguments, status=2)
        assert (job["state"], job["verdict"], job["error"]["code"]) == ("failed", None, code), job
        for word in words:
            assert str(word) in job["error"]["message"]
        assert sorted(os.listdir()) == before
        return job

    return run


@pytest.fixture
def round_trip(daemon):
    def run(source):
        packed, restored = Path("packed.qz"), Path("restored")
        before = models.digests(source)
        job = daemon.json("compress", source, packed, "--force")
        daemon.run("decompress", packed, restored, "--force")
        assert models.digests(restored) == before == models.digests(source)
        return job

    return run


@pytest.fixture(scope="session")
def sanitized():
    """Whether the programs are built with a sanitizer, and so run many times slower."""
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return any(option["name"] == "b_sanitize" and option["value"] != "none" for option in options)


CARD_MODULE = os.environ.get("QUANTD_GPU_MODULE")


@pytest.fixture(scope="session", params=["card"] if CARD_MODULE else ["wave32", "wave64"])
def gpu(request):
    """A daemon with one emulated GPU, or with the first card that QUANTD_GPU_MODULE finds."""
    if CARD_MODULE:
        started = GpuDaemon(request.config.invocation_params.dir / CARD_MODULE, gpus=0)
    else:
        started = Emulation(wave=int(request.param.removeprefix("wave")))
    with started as running:
        yield running


@pytest.fixture
def layers():
    """Many small weights, and so many batches for a GPU."""
    tensors = {f"l{i}.weight": models.gaussian(64, 128, seed=i) for i in range(60)}
    return checkpoints.save(Path("layers"), tensors)
