"""Runs the sections named, or all of them, and prints a Markdown table."""

import os
import sys
import tempfile
from pathlib import Path

from bench import (
    adapters,
    avx512,
    calibrated,
    deltas,
    diagnoses,
    divergence,
    gguf_codecs,
    gguf_conversion,
    hct,
    loading,
    lossless,
    parts,
    pytorch,
    quantize,
    running,
    scale,
    serial,
    server_formats,
    trellis,
    verify,
)
from bench.harness import Bench

SECTIONS = {
    section.__name__: section
    for section in (
        lossless.size,
        lossless.codec,
        lossless.files,
        deltas.deltas,
        deltas.delta_divergence,
        loading.loading,
        pytorch.pytorch,
        verify.verify,
        adapters.merging,
        server_formats.server_formats,
        scale.workers,
        serial.serial,
        scale.memory,
        scale.many,
        scale.status,
        quantize.errors,
        quantize.encoders,
        quantize.matmul,
        quantize.lossy_memory,
        divergence.divergence,
        hct.hct_speed,
        hct.hct_size,
        hct.hct_memory,
        diagnoses.planted,
        diagnoses.healthy,
        diagnoses.all_wrong,
        gguf_codecs.gguf_encoders,
        gguf_codecs.gguf_job,
        gguf_conversion.gguf_conversion,
        gguf_conversion.gguf_set,
        gguf_codecs.gguf_divergence,
        trellis.trellis_error,
        trellis.trellis_speed,
        trellis.trellis_divergence,
        avx512.avx512,
        calibrated.calibrated_speed,
        calibrated.calibrated_divergence,
        calibrated.calibrated_steps,
        running.running,
        running.running_memory,
        parts.parts,
        parts.huge_dry_run,
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"no section {', '.join(unknown)}; choose from: {' '.join(SECTIONS)}")
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0]
    print(f"{processor.strip(': ' + chr(9))}, {len(os.sched_getaffinity(0))} cores, files on tmpfs")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        bench = Bench(Path(folder))
        bench.weights("BF16")
        print("\n| measure | figures | result |\n|---|---|---|")
        for name in names or SECTIONS:
            SECTIONS[name](bench)


main(sys.argv[1:])
