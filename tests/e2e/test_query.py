"""What a user's SQL may reach, and what it may cost."""

import contextlib
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.daemon import Daemon, eventually, has_ended

MIB = 1 << 20
COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n {}) "
ENDLESS = COUNT.format("")


def error_of(daemon, sql):
    with daemon.connect() as connection:
        connection.send("query", sql=sql)
        error = connection.reply()["error"]
    return error["data"]["code"], error["message"]


@contextlib.contextmanager
def memory_stays_bounded(daemon, sanitized):
    """The daemon's peak, plus the largest sum of the peaks of query processes that ran together."""
    largest, done = 0, threading.Event()

    def peak(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
            status = Path(f"/proc/{pid}/status").read_text()
            if "quantd-query" in status:
                return int(status.split("VmHWM:")[1].split()[0]) * 1024
        return 0

    def sample():
        nonlocal largest
        while not done.wait(0.005):
            largest = max(largest, sum(map(peak, daemon.children())))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
    print(f"peak: daemon {daemon.peak_memory() // MIB} MiB, queries {largest // MIB} MiB")
    assert sanitized or daemon.peak_memory() + largest < 256 * MIB


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT j.kind, count(*) FROM jobs j LEFT JOIN results r USING (job_id) GROUP BY 1",
        "WITH t AS (SELECT DISTINCT dtype FROM results) SELECT count(*) FROM t",
        COUNT.format("LIMIT 5") + "SELECT ntile(2) OVER w, lag(i) OVER w, sum(i) OVER w FROM n "
        "WINDOW w AS (ORDER BY i)",
        "SELECT log10(100), pow(2, 0.5), round(exp(1), 3), abs(-1), sign(-2), max(1, 2)",
        "SELECT date('2020-02-28', '+2 days'), julianday('2000-01-01'), length(current_date)",
        "SELECT printf('%5.1f', 2), 'ab' LIKE 'A%', 'ab' GLOB 'a*', replace(upper('a'), 'A', 'é')",
        """SELECT '{"a": [1]}' -> 'a', '{"a": 1}' ->> 'a', json_group_array(json_object('k', 1))""",
        "SELECT sum(value) FROM results, json_each(shape)",
        "SELECT fullkey FROM json_tree('[1, [2]]')",
        "SELECT name, sql FROM sqlite_master UNION SELECT name, sql FROM sqlite_schema",
        "SELECT name FROM pragma_table_info('results')",
        'SELECT count(*) FROM jobs WHERE kind = "compress"',
        "EXPLAIN QUERY PLAN SELECT * FROM results WHERE job_id = 1",
        "PRAGMA quick_check",
        f"SELECT 7 IN ({','.join(map(str, range(50_000)))}) AS found",
        COUNT.format("LIMIT 300000")
        + "SELECT count(*) FROM (SELECT printf('%0200d', i) FROM n GROUP BY 1 ORDER BY 1 DESC)",
    ],
    ids=lambda sql: sql[:40],
)
def test_ordinary_sql_gives_what_sqlite_gives(daemon, model, sql):
    daemon.run("compress", model, "m.qz")
    with daemon.connect() as connection:
        rows = connection.call("query", sql=sql)["rows"]
    assert [tuple(row.values()) for row in rows] == daemon.sql(sql)


def test_long_values_arrive_whole(daemon):
    piece = 'é"\n€\\😀x'
    text = f"replace(printf('%.*c', 50000, '.'), '.', '{piece}')"
    sql = f"SELECT {text} AS t, zeroblob({16 * MIB}) AS b"
    assert daemon.json("query", sql) == [{"t": piece * 50000, "b": "00" * 16 * MIB}]
    assert daemon.json("query", "SELECT hex(zeroblob(8e6)) AS t") == [{"t": "00" * 8_000_000}]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT fts3_tokenizer('simple')",
        "SELECT * FROM (SELECT FTS3_TOKENIZER('simple')) WHERE 1",
        "SELECT load_extension('absent')",
        "SELECT rtreenode(1, x'00')",
        "SELECT sqlite_log(1, 'text')",
        "SELECT count(*) FROM sqlite_stmt",
        "SELECT count(*) FROM dbstat",
        "SELECT * FROM fts3tokenize",
        "SELECT * FROM pragma_database_list",
        "PRAGMA hard_heap_limit = 1",
    ],
)
def test_nothing_else_is_reached(daemon, sql):
    assert error_of(daemon, sql)[0] == "bad_query"


def test_a_refused_function_is_named(daemon):
    assert "may not call match()" in error_of(daemon, "SELECT match(1, 2)")[1]


GREEDY = {
    "ten blobs": ("SELECT " + ", ".join(f"randomblob({16e6 + i})" for i in range(10)), "memory"),
    "two blobs in hex": ("SELECT zeroblob(16e6) AS a, zeroblob(16e6) AS b", "as JSON"),
    "escapes": ("SELECT printf('%.*c', 16e6, char(1))", "as JSON"),
    "parsed JSON": (
        "SELECT json_type('[' || replace(hex(zeroblob(4e6)), '00', '0,') || '0]')",
        "memory",
    ),
    "parse tree": (
        "WITH t0 AS (SELECT 1), "
        + ", ".join(f"t{i + 1} AS (SELECT * FROM t{i} UNION SELECT * FROM t{i})" for i in range(15))
        + " SELECT * FROM t15, t14, t13",
        "memory",
    ),
    "names": (f"SELECT {'*, ' * 99}* FROM (SELECT 1 AS {'a' * 10000})", "names"),
    "sort": (ENDLESS + "SELECT zeroblob(4000) FROM n ORDER BY -i", "temporary space"),
    "distinct": (ENDLESS + "SELECT count(DISTINCT printf('%0900d', i)) FROM n", "temporary space"),
}


@pytest.mark.parametrize("name", GREEDY)
def test_greedy_queries_meet_a_limit_and_jobs_go_on(name, model, sanitized):
    sql, word = GREEDY[name]
    with (
        Daemon(query_temp_mib=16) as own,
        memory_stays_bounded(own, sanitized),
        ThreadPoolExecutor(4) as pool,
    ):
        errors = pool.map(error_of, [own] * 4, [sql] * 4)
        assert own.json("compress", model, "m.qz")["verdict"] == "pass"
        for code, message in errors:
            assert code == "limit_exceeded" and word in message, message


@pytest.mark.parametrize(
    "sql",
    [
        ENDLESS + "SELECT count(*) FROM n",
        "SELECT instr(printf('%.*c', 8e6, 'a'), printf('%.*c', 4e6, 'a') || 'b')",
    ],
    ids=["many steps", "one step"],
)
def test_the_time_limit(sql):
    with Daemon(query_seconds=1) as own:
        code, message = error_of(own, sql)
        assert code == "limit_exceeded" and "query_seconds" in message
        assert own.children() == []


def test_a_query_dies_alone_and_never_outlives_the_daemon():
    with Daemon() as own, own.connect() as connection:
        connection.send("query", sql=ENDLESS + "SELECT count(*) FROM n")
        os.kill(eventually(own.children, "the query")[0], signal.SIGKILL)
        assert "was killed" in connection.reply()["error"]["message"]
        connection.send("query", sql=ENDLESS + "SELECT count(*) FROM n")
        [pid] = eventually(own.children, "the next query")
        own.kill()
        eventually(lambda: has_ended(pid), "the query to end")


@pytest.mark.extended
@pytest.mark.heavy
def test_clients_that_do_not_read_take_little_and_give_way(sanitized):
    largest_rows = ENDLESS + "SELECT randomblob(16e6 + 0 * i) AS b FROM n"
    with (
        Daemon() as own,
        memory_stays_bounded(own, sanitized),
        contextlib.ExitStack() as stack,
    ):
        stalled = [stack.enter_context(own.connect()) for _ in range(12)]
        for connection in stalled[:2]:
            connection.send("query", sql=largest_rows)
            assert connection.socket.recv(1)
        patient = stack.enter_context(own.connect())
        patient.send("query", sql="SELECT 1 AS one")
        own.run("status")  # by which time that query is in line
        for connection in stalled[2:]:
            connection.send("query", sql=largest_rows)
        assert patient.reply()["result"]["rows"] == [{"one": 1}]
        assert "stalled" in own.log.read_text()


@pytest.mark.heavy
def test_many_long_queries_at_once(sanitized):
    clients, params = 300, {"sql": "SELECT 1 AS one " + " " * 1_000_000}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "query", "params": params}).encode()
    together = threading.Barrier(clients)

    def ask(_):
        with own.connect() as connection:
            together.wait()
            connection.socket.sendall(request)
            connection.socket.sendall(b"\n")
            return connection.reply()["result"]["rows"]

    with (
        Daemon() as own,
        memory_stays_bounded(own, sanitized),
        ThreadPoolExecutor(clients) as pool,
    ):
        assert list(pool.map(ask, range(clients))) == [[{"one": 1}]] * clients
