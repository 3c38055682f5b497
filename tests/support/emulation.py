"""A daemon whose GPUs are the real kernel source, run on the CPU."""

import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any

import pytest

from support import models
from support.daemon import BUILD, Daemon, eventually

MLX = ("--codec", "mlx", "--plain")


def devices(rows: dict) -> set[str]:
    return {row["device"] for row in rows.values()}


def refusal(daemon: Daemon, model: Path, **options: Any) -> str:
    error = daemon.json("compress", model, "out.qz", "--device", "gpu", status=2, **options)[
        "error"
    ]
    assert error["code"] == "no_device" and "--device auto" in error["message"]
    return error["message"]


def module(wave: int = 32) -> Path:
    path = BUILD / f"kernels/hip/gpu-emulated{wave}.so"
    if not path.exists():
        pytest.skip("THE EMULATED GPU MODULES ARE NOT BUILT: they need a C++ compiler")
    return path


class GpuDaemon(Daemon):
    """Uses the devices of one module, which have had their tests."""

    def __init__(self, module_path: Path, settles: bool = True, **settings: Any) -> None:
        super().__init__(flags=("--gpu-module", module_path), **{"gpus": "auto"} | settings)
        if settles:
            eventually(self.has_settled, "the devices' tests")

    def has_settled(self) -> bool:
        status = self.json("status")
        states = {gpu["state"] for gpu in status["gpus"]}
        return "still looking" not in (status["why_no_gpu"] or "") and "testing" not in states

    def gpus(self) -> list[dict]:
        return self.json("status")["gpus"]

    def await_states(self, *states: str) -> None:
        eventually(lambda: tuple(gpu["state"] for gpu in self.gpus()) == states, f"{states}")

    def reload(self) -> None:
        before = self.log.read_text().count("reloaded the settings")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.read_text().count("reloaded the settings") > before, "a reload")

    def same_as_cpu(self, kind: str, *arguments: Any, device: str = "gpu", status: int = 0) -> dict:
        """Runs the job on the CPU and on `device`, compares all of it, and gives the results."""
        found = []
        for where in ("cpu", device):
            rows = self.results(kind, *arguments, "--force", "--device", where, status=status)
            found.append((rows, kind == "compress" and models.digests(Path(arguments[1]))))
        (expected, expected_files), (rows, files) = found
        assert files == expected_files and list(rows) == list(expected)
        for name, row in rows.items():
            assert expected[name]["device"] == "cpu"
            for key in row.keys() - {"job_id", "device", "detail"}:
                value = expected[name][key]
                if isinstance(value, float):
                    value = pytest.approx(value, rel=1e-6, abs=0)
                assert row[key] == value, (name, key)
        return rows


class Emulation(GpuDaemon):
    def __init__(
        self,
        wave: int = 32,
        devices: int | None = 1,
        fault: str = "",
        environment: dict[str, str] | None = None,
        settles: bool = True,
        **settings: Any,
    ) -> None:
        """With None for `devices`, there is no driver."""
        path = module(wave)
        self.control = Path(tempfile.mkdtemp(prefix="quantd-emulation-"))
        if devices is not None:
            (self.control / "devices").write_text(str(devices))
        self.inject(fault)
        super().__init__(
            path,
            settles,
            environment={"QUANTD_EMULATION": self.control} | (environment or {}),
            **{"gpu_memory_mib": 40} | settings,
        )

    def __exit__(self, *_: object) -> None:
        (self.control / "stall").unlink(missing_ok=True)
        super().__exit__()
        shutil.rmtree(self.control)

    def inject(self, fault: str) -> None:
        (self.control / "fault").write_text(fault)

    def ledger(self) -> list[tuple[int, ...]]:
        """(device, bytes in use, process), as the emulation saw them."""
        lines = (self.control / "ledger").read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines]
