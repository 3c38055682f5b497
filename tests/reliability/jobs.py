"""Jobs of every kind and codec, and what each must leave behind."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from support import calibrations, checkpoints, ggufs, models
from support.daemon import Connection, Daemon
from support.mocking import EVALUATION
from support.models import gaussian

ENDED = ("done", "failed", "cancelled")


@dataclass
class Job:
    name: str
    kind: str
    source: Path
    options: dict = field(default_factory=dict)
    candidate: Path | None = None
    files: dict | None = None
    rows: list | None = None
    evaluation: list = field(default_factory=list)

    def params(self, output: Path, **options: object) -> dict:
        writes = self.kind in ("compress", "decompress", "calibrate")
        second = {"destination": output} if writes else {"candidate": self.candidate}
        return {
            "kind": self.kind,
            "source": self.source,
            "options": self.options | options,
        } | second

    def output_in(self, folder: Path, name: str = "output") -> Path:
        """With the suffix of the job's name, as that picks the format of a calibration."""
        return folder / (name + Path(self.name).suffix)

    def prepare(self, output: Path) -> None:
        """Does what must come before the job is submitted."""

    def leave_at(self, connection: Connection, output: Path) -> None:
        """Makes this job's output, under a name whose suffix it might refuse."""
        run(connection, self.params(output.with_suffix("")))
        output.with_suffix("").rename(output)

    def learn(self, daemon: Daemon, job: int, output: Path) -> None:
        self.rows, self.evaluation = rows_of(daemon, job), evaluation_of(daemon, job)
        self.files = models.digests(output) if output.exists() else None

    def assert_right(self, daemon: Daemon, job: int, output: Path) -> None:
        assert evaluation_of(daemon, job) == self.evaluation, self.name
        assert rows_of(daemon, job) == self.rows, self.name
        assert self.files is None or models.digests(output) == self.files, self.name


def rows_of(daemon: Daemon, job: int) -> list:
    """A runner's finding is filed under the output's name, which differs between runs."""
    rows = daemon.sql("SELECT diagnosis, * FROM results WHERE job_id = ?", job)
    return [row[3:] if row[0] == "diverges" else row[2:] for row in rows]


def evaluation_of(daemon: Daemon, job: int) -> list:
    queries = (f"SELECT * FROM {view} WHERE job_id = ?" for view in ("evaluations", "layer_errors"))
    return [row[1:] for query in queries for row in daemon.sql(query, job)]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def run(connection: Connection, params: dict) -> dict:
    return connection.call("wait", job=connection.call("submit", **params)["job"])


def plain_jobs(folder: Path, rows: int, layers: int) -> list[Job]:
    """Those that run no model. One may read the output of an earlier one, at `folder / name`."""
    tensors = {
        f"l{i}.weight": gaussian(rows if i % 2 == 0 else 8, 512, seed=i) for i in range(layers)
    }
    tensors |= {"l0.bias": gaussian(64), "ids": np.arange(99)}
    source = models.save_sharded(folder / "source", tensors)
    (source / "config.json").write_text('{"torch_dtype": "bfloat16"}')
    (source / "notes").mkdir()
    (source / "notes/empty").touch()
    spoilt = {name: values.copy() for name, values in tensors.items()}
    spoilt[f"l{layers - 1}.weight"][0, 0] = np.nan
    with_nan = checkpoints.save(folder / "with-nan", spoilt)
    faulty = {
        "l0.weight": tensors["l0.weight"][::-1],
        "l1.weight": tensors["l1.weight"].T,
        "l0.bias": tensors["l0.bias"] * 2,
    }
    broken = checkpoints.save(
        folder / "broken", {f"model.{k}": v for k, v in (tensors | faulty).items()}
    )
    codecs = (
        "lossless",
        "lossless-fast",
        "tq3",
        "tq4",
        "mlx",
        "kgroup",
        "fp8",
        "fp8-block",
        "hct-lossless",
        "hct-lz4",
        "hct-int4",
        "hct-int8",
    )
    jobs = [Job(codec, "compress", source, {"codec": codec}) for codec in codecs]
    floats = {name: w.astype(np.float32) for name, w in tensors.items()}
    a_gguf = ggufs.save(folder / "source.gguf", floats, "gemma", {"general.name": "small"})
    importance = ggufs.save_importance(folder / "importance", {"l0.weight": np.arange(512)})
    jobs += [
        Job(codec, "compress", a_gguf, {"codec": codec}) for codec in ("q4_0", "q5_k_m", "f16")
    ]
    inputs = calibrations.for_matrices(tensors)
    calibration = {"calibration": str(calibrations.save(folder / "moments", inputs, 64))}
    jobs += [
        Job("calibrated", "compress", source, {"codec": "kgroup"} | calibration),
        Job("sized", "compress", a_gguf, {"codec": "gguf", "bits": 5.2} | calibration),
        Job("weighted", "compress", a_gguf, {"codec": "q4_k", "imatrix": str(importance)}),
        Job(
            "to-gguf",
            "compress",
            ggufs.save_llama(folder / "llama", ggufs.llama_tensors(1), num_hidden_layers=1),
            {"codec": "q8_0"},
        ),
        Job("from-gguf", "decompress", folder / "to-gguf"),
        Job("retention", "compress", source, {"codec": "hct-spectral", "retention": 0.45}),
        Job("target", "compress", source, {"codec": "hct-spectral", "target_cosine": 0.99}),
        Job("trellis-size", "compress", source, {"codec": "trellis", "bits": 3.5}),
        Job("trellis-error", "compress", with_nan, {"codec": "trellis", "target_cosine": 0.99}),
        Job("replanned", "compress", with_nan, {"codec": "mlx"}),
        Job("nvfp4", "compress", with_nan, {"codec": "nvfp4"}),
        Job("one-file", "compress", with_nan / "model.safetensors"),
        Job("delta", "compress", with_nan, {"base": str(folder / "retention")}),
        Job(
            "lossy-delta",
            "compress",
            source,
            {"codec": "trellis", "bits": 2, "base": str(folder / "tq4")},
        ),
        Job("from-delta", "decompress", folder / "lossy-delta"),
        Job("restore", "decompress", folder / "lossless"),
        Job("dequantize", "decompress", folder / "kgroup"),
        Job("from-hct", "decompress", folder / "retention"),
        Job("verify", "verify", source, {"matmul": True}, folder / "mlx"),
        Job("check", "check", folder / "tq4"),
        Job("diagnose", "verify", source, {}, broken),
    ]
    return jobs


def runner_jobs(folder: Path) -> list[Job]:
    """The mock runner does what each one's text says. They read the models of `plain_jobs`."""

    def text(name: str, **steps: object) -> dict:
        path = folder / f"{name}.steps"
        path.write_text(json.dumps({"print": '{"progress": 0.5}'} | steps, default=str))
        return {"text": str(path)}

    finding = {"diagnosis": "diverges", "detail": "a little", "warns": True}
    evaluates = text("evaluates", answer={"findings": [finding], "evaluation": EVALUATION})
    inputs = calibrations.for_matrices(ggufs.llama_tensors(1, 32))
    answer = {"calibration": {"tokens": 1024, "context": 512}}
    moments = calibrations.save(folder / "llama-moments", inputs, 16)
    calibrates = text("calibrates", write=moments, answer=answer)
    source, llama = folder / "source", folder / "llama"
    return [
        Job("evaluate", "evaluate", source, evaluates, source),
        Job("gated", "compress", source, {"codec": "tq4", "max_kl": 0.1} | evaluates),
        Job("calibrate", "calibrate", llama, calibrates),
        Job("importance.gguf", "calibrate", llama, calibrates),
    ]


def run_undisturbed(jobs: list[Job], wanted: list[Job], folder: Path, **settings: object) -> None:
    """Learns the right results of the jobs wanted, and of those whose outputs they read."""
    needed = {str(folder / job.name) for job in wanted}
    for job in reversed(jobs):
        if str(folder / job.name) in needed:
            needed |= set(map(str, (job.source, job.candidate, *job.options.values())))
    with Daemon(**settings) as daemon, daemon.connect() as connection:
        for job in jobs:
            if str(output := folder / job.name) in needed:
                ended = run(connection, job.params(output))
                expected = ("fail",) if job.name == "diagnose" else ("pass", "warn")
                assert ended["verdict"] in expected, ended
                job.learn(daemon, ended["job"], output)


def make_jobs(folder: Path, rows: int, layers: int) -> list[Job]:
    jobs = plain_jobs(folder, rows, layers)
    run_undisturbed(jobs, jobs, folder)
    return jobs
