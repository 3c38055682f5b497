"""The jobs that a trial takes, by name. "NAME-assembled" is the job NAME, made from its parts."""

from pathlib import Path

from reliability.assembly import Assembly
from reliability.jobs import Job, plain_jobs, run_undisturbed, runner_jobs
from support.mocking import mock_python

SUFFIX = "-assembled"
DELTAS = ["delta", "lossy-delta", "from-delta"]
CALIBRATED = ["calibrated", "sized", "weighted"]
RUNNERS = ["evaluate", "gated", "calibrate", "importance.gguf"]
IN_PARTS = [
    name + SUFFIX
    for name in ("lossless", "replanned", "retention", "calibrated", "lossy-delta", "verify")
]
# Those that read or run something beside their source.
WITH_INPUTS = DELTAS + CALIBRATED + RUNNERS + IN_PARTS[:2]


def choose_jobs(
    folder: Path, names: list[str] | None, rows: int, layers: int
) -> tuple[list[Job], Job]:
    """With their right results. Also gives a job whose output they can replace."""
    jobs = plain_jobs(folder, rows, layers) + runner_jobs(folder)
    by_name = {job.name: job for job in jobs}
    names = names or [*by_name, *IN_PARTS]
    wanted, old = [by_name[name.removesuffix(SUFFIX)] for name in names], by_name["tq3"]
    run_undisturbed(jobs, [*wanted, old], folder, python=mock_python(folder))
    chosen = [
        Assembly(**vars(job) | {"name": name}, parts=folder / name) if name != job.name else job
        for name, job in zip(names, wanted, strict=True)
    ]
    return chosen, old
