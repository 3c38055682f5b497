"""How much of a job only one thread can do at a time, from perf's samples of the daemon."""

import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.harness import Bench, rate, remove
from support import models
from support.daemon import ROOT, Daemon

FREQUENCY = 3000
WRITING = {"vfs_write", "ksys_pwrite64", "__x64_sys_pwrite64"}
WAITING = {"rwsem_down_write_slowpath", "rwsem_spin_on_owner", "osq_lock"}
SYNCING = {"do_fsync", "__x64_sys_fdatasync", "__x64_sys_fsync", "__x64_sys_sync_file_range"}


def kind_of(thread: str, frames: set[str]) -> str:
    """Serial is all that the job's own thread does, and all that a worker does outside its chunk:
    committing, locking, sleeping and waking. zstd's assembly has no stack, and is in a chunk."""
    if thread.startswith("job"):
        return "syncing" if frames & SYNCING else "serial"
    if not thread.startswith("worker"):
        return "serving"
    if frames & WRITING:
        return "waiting" if frames & WAITING else "writing"
    is_between = "work" not in frames and frames & {"run_worker", "commit", "find_repeat"}
    return "serial" if is_between else "parallel"


def profile(daemon: Daemon, samples: Path, *job: object) -> Counter[str]:
    record = [
        "perf",
        "record",
        "-q",
        "-F",
        str(FREQUENCY),
        "--call-graph",
        "dwarf,32768",
        "-m",
        "64M",
    ]
    with subprocess.Popen([*record, "-o", samples, "-p", str(daemon.process.pid)]) as perf:
        # A virtual machine gives idle memory back to its host, and getting it again is slow.
        np.ones(3 << 30, np.uint8)
        time.sleep(0.5)
        daemon.run(*job)
        perf.send_signal(signal.SIGINT)
    script = ["perf", "script", "--no-inline", "-F", "comm,ip,sym", "-i", samples]
    text = subprocess.check_output(script, text=True)
    remove(samples)
    stacks = [stack.strip().split("\n") for stack in text.split("\n\n") if stack.strip()]
    return Counter(
        kind_of(thread, {line.split()[-1] for line in frames}) for thread, *frames in stacks
    )


def serial(bench: Bench) -> None:
    source, packed, back = (bench.folder / name for name in ("m.safetensors", "m.qz", "back"))
    layer = models.gaussian(4096, 4096)
    # Each is another, so that none is stored as a repeat.
    models.save(source, {f"layer.{i}": np.roll(layer, i) for i in range(48)})
    with Daemon(bench.folder, gpus="none") as daemon, TemporaryDirectory(dir=ROOT) as disk:
        jobs = {
            "compress": ("compress", source, packed),
            "decompress": ("decompress", packed, back),
            "decompress to disk": ("decompress", packed, Path(disk, "back")),
            "verify of a .qz": ("verify", source, packed),
            "verify of plain files": ("verify", source, back),
        }
        for name, job in jobs.items():
            counts = profile(daemon, bench.folder / "perf.data", *job)
            ours = counts["serial"] + counts["parallel"]
            share = 100 * counts["serial"] / ours
            bench.report(f"our serial share in percent, {name}", f"of {ours:,} samples", share)
            if job[0] == "verify":
                continue
            system = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", job[2]], text=True)
            speed = rate(job[2].stat().st_size, counts["writing"] / FREQUENCY)
            ceiling = 1 + ours / counts["writing"]
            figures = f"{system.split()[-1]} takes {speed}, and locks the file meanwhile"
            bench.report(f"workers that one output keeps busy, {name}", figures, ceiling)
    for path in (source, packed, back):
        remove(path)
