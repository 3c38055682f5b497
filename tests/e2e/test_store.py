"""The database, and what earlier releases stored."""

import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support import models
from support.daemon import QUANTD, ROOT, Daemon

SAMPLES = ROOT / "tests/samples"
VIEWS = {
    "jobs": """job_id kind source destination codec options owner state verdict error submitted_at
        finished_at""",
    "results": """job_id file tensor shape dtype elements codec device source_bytes stored_bytes
        bits_per_weight cosine mse relative_mse snr_db max_abs_error mean_abs_error gain worst_row
        worst_row_relative_mse reference_min reference_max candidate_min candidate_max non_finite
        zeros matmul_relative_error verdict diagnosis detail""",
    "evaluations": """job_id runtime tokens text_hash kl_mean kl_mean_error kl_p99 kl_max
        top1_agreement reference_perplexity candidate_perplexity hidden_cosine""",
    "layer_errors": "job_id layer relative_mse",
    "dependencies": "job_id after_job_id",
}


@pytest.mark.parametrize("view", VIEWS)
def test_the_views_keep_their_columns(daemon, view):
    columns = VIEWS[view].split()
    assert [row["name"] for row in daemon.json("query", f"PRAGMA table_info({view})")][
        : len(columns)
    ] == columns


def test_sql_and_json_tell_the_same(daemon, model):
    job = daemon.json("compress", model, "m.qz", "--codec", "LossLess", "--max-mse", "1e-9")["job"]
    [row] = daemon.json("query", f"SELECT * FROM jobs WHERE job_id = {job}")
    assert (row["kind"], row["codec"], row["state"], row["verdict"], row["error"]) == (
        "compress",
        "lossless",
        "done",
        "pass",
        None,
    )
    assert (row["source"], json.loads(row["options"])["max_mse"]) == (str(model.absolute()), 1e-9)
    rows = daemon.json("query", f"SELECT * FROM results WHERE job_id = {job}")
    by_name = {row["tensor"]: row | {"shape": json.loads(row["shape"])} for row in rows}
    assert by_name == {row["tensor"]: row for row in daemon.json("results", job)}
    assert 0 < Path("m.qz").stat().st_size - sum(row["stored_bytes"] for row in rows) < 1000


def test_the_shell_reads_while_a_job_runs(daemon, endless):
    job = daemon.json("check", endless, "--detach")["job"]
    query = f"SELECT kind, finished_at IS NULL FROM jobs WHERE job_id = {job}"
    assert subprocess.check_output(["sqlite3", daemon.database, query], text=True) == "check|1\n"
    daemon.run("cancel", job)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM job",
        "UPDATE jobs SET state = 'x'",
        "DROP VIEW results",
        "CREATE TEMP TABLE t (a)",
        "ATTACH '{here}/other.db' AS other",
        "VACUUM INTO '{here}/copy.db'",
        "PRAGMA user_version = 9",
        "PRAGMA writable_schema = 1",
        "WITH t AS (SELECT 1) DELETE FROM result",
        "BEGIN EXCLUSIVE",
    ],
)
def test_queries_are_read_only(daemon, sql):
    error = daemon.json("query", sql.format(here=Path.cwd()), status=2)["error"]
    assert (error["code"], "read-only" in error["message"]) == ("bad_query", True)
    assert not list(Path().iterdir())


def test_query_values_and_mistakes(daemon):
    sql = (
        "SELECT value, 0.1 AS r, x'00ff' AS b, NULL AS n, 9e999 AS i FROM json_each('[7]'); -- why"
    )
    assert daemon.json("query", sql) == [{"value": 7, "r": 0.1, "b": "00ff", "n": None, "i": None}]
    assert daemon.json("query", "SELECT 1 WHERE 0") == []
    assert "no such column" in daemon.run("query", "SELECT nope FROM jobs", status=2).stderr
    assert "one SQL statement" in daemon.run("query", "SELECT 1; SELECT 2", status=2).stderr


def test_the_queries_in_the_manual(daemon, model):
    daemon.run("compress", model, "m.qz")
    daemon.run("decompress", model, "h", "--dtype", "f16")
    daemon.run(
        "verify", model, models.save(Path("o.safetensors"), models.small_tensors(1)), status=1
    )
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    queries = re.findall(r"```sql\n(.*?)```", manual, re.S)
    assert len(queries) >= 5
    for query in queries:
        assert daemon.json("query", "--", query), query


def newer(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")


def foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("spoil", "word"),
    [
        (newer, "newer quantd"),
        (foreign, "another program"),
        (lambda path: path.write_text("junk" * 999), "not a database"),
    ],
)
def test_a_database_that_cannot_be_used_is_left_alone(spoil, word):
    with Daemon() as own:
        own.stop()
        spoil(own.database)
        before = own.database.read_bytes()
        done = subprocess.run(
            [QUANTD, "--socket", own.socket, "--state-dir", own.state],
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 2 and word in done.stderr and str(own.database) in done.stderr
        assert own.database.read_bytes() == before


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("qz-*")), ids=lambda path: path.name)
def test_every_version_of_qz_still_opens(daemon, sample):
    daemon.run("decompress", sample / "model", "out")
    assert models.digests(Path("out")) == json.loads((sample / "sha256.json").read_text())


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("database-*")), ids=lambda path: path.name)
def test_every_version_of_the_database_still_opens(sample, model):
    expected = json.loads((sample / "views.json").read_text())
    with Daemon() as own:
        own.stop()
        shutil.copyfile(sample / "quantd.db", own.database)
        own.start()
        for view, rows in expected.items():
            assert own.json("query", f"SELECT {', '.join(rows[0])} FROM {view}") == rows
        again = own.json("results", 1, "--max-mse", 1e9)
        assert [row["detail"] for row in again] == [row["detail"] for row in own.json("results", 1)]
        assert own.json("check", model)["job"] == len(expected["jobs"]) + 1
