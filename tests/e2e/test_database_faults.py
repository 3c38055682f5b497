"""What other programs and people can do to quantd.db."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.daemon import PATIENCE, Daemon, eventually
from support.prometheus import samples


def connect(path):
    return closing(sqlite3.connect(path, timeout=PATIENCE, isolation_level=None))


def job_count(path):
    with connect(path) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM jobs").fetchone()[0]


def assert_out_of_use(daemon, model, name):
    assert f"{name} was removed or replaced" in daemon.json("status")["database_trouble"]
    assert "removed or replaced" in daemon.run("status").stdout
    for command in (("check", model), ("jobs",), ("query", "SELECT * FROM jobs")):
        error = daemon.json(*command, status=2)["error"]
        assert error["code"] == "database_error" and "removed or replaced" in error["message"]
    assert samples(daemon.run("metrics").stdout)["database_ok"] == 0


@pytest.mark.parametrize("ending", ["stopped at once", "stopped", "killed"])
def test_a_backup_moved_over_it_stays_whole(model, ending):
    with Daemon() as own:
        own.run("check", model)
        backup = own.home / "backup.db"
        with connect(own.database) as database:
            database.execute("VACUUM INTO ?", (str(backup),))
        for _ in range(3):
            own.run("check", model)
        assert own.json("status").get("database_trouble") is None
        before = backup.read_bytes()
        backup.rename(own.database)
        if ending != "stopped at once":
            assert_out_of_use(own, model, "quantd.db")
        if ending == "killed":
            eventually(lambda: "removed or replaced" in own.log.read_text(), "the daemon to notice")
            own.kill()
        own.stop()
        assert own.database.read_bytes() == before
        assert job_count(own.database) == 1
        own.start()
        assert own.json("check", model)["job"] == 2


@pytest.mark.parametrize("name", ["quantd.db", "quantd.db-wal", "quantd.db-shm"])
def test_a_removed_file_is_noticed(model, name):
    with Daemon() as own:
        own.run("check", model)
        (own.state / name).unlink()
        assert_out_of_use(own, model, name)
        own.stop()
        own.start()
        assert own.json("check", model)["job"] == (1 if name == "quantd.db" else 2)


def test_one_that_is_moved_away_and_back_loses_no_job(model, endless):
    with Daemon(checkpoint_seconds=0) as own:
        own.run("check", model)
        job = own.json("check", endless, "--detach")["job"]
        eventually(lambda: any((own.state / "journals").iterdir()), "a journal")
        with own.connect() as waiting:
            waiting.send("wait", job=job)
            moved = own.database.rename(own.home / "moved.db")
            assert "removed or replaced" in waiting.reply()["error"]["message"]
        eventually(lambda: "does no more work" in own.log.read_text(), "the daemon to notice")
        own.stop()
        assert job_count(moved) == 2
        assert any((own.state / "journals").iterdir())
        moved.rename(own.database)
        own.start()
        assert own.json("status")["running"] == 1


def await_waiting(daemon):
    def is_waiting():
        assert daemon.process.poll() is None, daemon.log.read_text()
        return "waiting to start" in daemon.log.read_text()

    eventually(is_waiting, "the daemon to wait")


@pytest.mark.extended
@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["EXCLUSIVE", "NORMAL"], ids=["opening", "recovering"])
def test_it_waits_to_start_while_the_database_is_locked(endless, mode):
    with Daemon() as own:
        own.run("check", endless, "--detach")
        eventually(lambda: own.json("show")["state"] == "running", "the job to start")
        own.kill()
        with connect(own.database) as other:
            other.executescript(f"PRAGMA locking_mode = {mode}; BEGIN IMMEDIATE")
            own.launch()
            await_waiting(own)
        eventually(own.answers, "the daemon to start")
        assert own.json("status")["running"] == 1


def test_it_can_be_stopped_while_it_waits():
    with Daemon() as own:
        own.stop()
        with connect(own.database) as other:
            other.executescript("PRAGMA journal_mode = DELETE; BEGIN IMMEDIATE")
            own.launch()
            await_waiting(own)
            own.stop()


@pytest.mark.parametrize(
    ("sql", "word"),
    [
        ("PRAGMA user_version = 999", "newer quantd"),
        ("PRAGMA application_id = 7", "another program"),
        (
            "PRAGMA writable_schema = 1; UPDATE sqlite_master SET sql = 'x' WHERE name = 'job'",
            "left as it is",
        ),
    ],
    ids=["newer", "foreign", "damaged"],
)
def test_a_refused_database_and_its_log_are_untouched(sql, word):
    with Daemon() as own:
        with connect(own.database) as database:
            database.executescript(sql)
        own.kill()
        files = [own.database, Path(f"{own.database}-wal")]
        before = [file.read_bytes() for file in files]
        assert all(before)
        own.launch()
        own.running = False
        assert own.process.wait(PATIENCE) == 2 and word in own.log.read_text()
        assert [file.read_bytes() for file in files] == before


def grow_log(daemon, mib):
    """Writes as a busy daemon would, and gives the log's size afterwards."""
    with connect(daemon.database) as database:
        database.executescript("PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS filler (b)")
        for _ in range(mib):
            database.execute("REPLACE INTO filler (rowid, b) VALUES (1, randomblob(1 << 20))")
    return Path(f"{daemon.database}-wal").stat().st_size


@pytest.mark.parametrize(
    ("method", "params"),
    [("results", {"job": 1}), ("diff", {"before": 1, "after": 1}), ("jobs", {})],
    ids=["results", "diff", "jobs"],
)
def test_rows_that_nobody_reads_do_not_make_the_log_grow(model, method, params):
    with Daemon() as own, own.connect() as stalled:
        own.run("check", model)
        with connect(own.database) as database:
            table, key = ("job", "id") if method == "jobs" else ("result", "position")
            database.executescript(
                f"CREATE TEMP TABLE t AS SELECT {table}.*, value FROM"
                f" (SELECT * FROM {table} LIMIT 1) AS {table}, json_each('{list(range(9, 5000))}');"
                f"UPDATE t SET {key} = 1000 + value; ALTER TABLE t DROP value;"
                + ("UPDATE t SET key = NULL;" if method == "jobs" else "")
                + f"INSERT INTO {table} SELECT * FROM t"
            )
            [(count,)] = database.execute(f"SELECT count(*) FROM {table}")
        stalled.send(method, **params)
        assert stalled.lines.peek(1)
        assert grow_log(own, 24) < 12 << 20
        rows = stalled.reply()["result"]["rows"]
        assert len(rows) + sum(len(page["params"]["rows"]) for page in stalled.events) == count


def test_a_query_that_nobody_reads_gives_way_to_the_log(model):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "

    def can_reuse_log():
        with closing(sqlite3.connect(own.database, timeout=0)) as database:
            return database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0

    with Daemon() as own, own.connect() as stalled:
        own.run("check", model)
        stalled.send("query", sql=endless + "SELECT i, (SELECT kind FROM jobs) FROM n")
        assert stalled.lines.peek(1)
        grow_log(own, 1)
        assert not can_reuse_log()
        grow_log(own, 33)
        eventually(can_reuse_log, "the query to give way")
        error = stalled.reply()["error"]
        assert error["data"]["code"] == "limit_exceeded" and "slowly" in error["message"]


def test_a_query_keeps_columns_of_one_name(daemon):
    sql = 'SELECT 1 AS a, 2 AS a, 3 AS "a:2", 4 AS a'
    assert daemon.json("query", sql) == [{"a": 1, "a:2:2": 2, "a:2": 3, "a:4": 4}]
    assert daemon.run("query", "--csv", sql).stdout == "a,a:2:2,a:2,a:4\n1,2,3,4\n"


@pytest.mark.parametrize("repeats", [1, 20_000])
def test_a_query_keeps_text_with_nul(daemon, repeats):
    text = '\0é"rows":[\0\0]' * repeats
    unit = text[: len(text) // repeats].encode().hex()
    value = f"replace(hex(zeroblob({repeats})), '00', CAST(x'{unit}' AS TEXT))"
    sql = f'SELECT {value} AS """rows"":[" FROM json_each(\'[1, 2, 3]\')'
    assert daemon.json("query", sql) == [{'"rows":[': text}] * 3
