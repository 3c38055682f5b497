"""Many clients and jobs at once, and a large database."""

import itertools
import os
import sqlite3
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from support import models
from support.daemon import Connection, Daemon

ENDLESS_ROWS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"


def run_clients(address: Path, model: Path, clients: int, each: int) -> list[str]:
    """Half of them wait for each job in turn, and half submit ten at a time."""

    def client(number: int) -> list[str]:
        states = []
        with Connection(address) as connection:
            for start in range(0, each, 10 if number % 2 else 1):
                jobs = [
                    connection.call(
                        "submit",
                        kind="compress",
                        source=model,
                        destination=model.parent / f"out/{number}-{i}.qz",
                    )["job"]
                    for i in range(start, min(each, start + (10 if number % 2 else 1)))
                ]
                states += [connection.call("watch", job=job)["verdict"] for job in jobs]
        return states

    with ThreadPoolExecutor(clients) as threads:
        return list(itertools.chain(*threads.map(client, range(clients))))


def stall(connection: Connection, way: int) -> None:
    if way == 0:
        connection.socket.sendall(b'{"jsonrpc": "2.0", "meth')
    elif way == 1:
        connection.send("query", sql=ENDLESS_ROWS)


def load(folder: Path, clients: int, jobs: int) -> str:
    model = models.save(folder / "model.safetensors", models.small_tensors())
    (folder / "out").mkdir()
    stalled, samples, delays = clients // 10, [], []
    active, each = clients - stalled, -(-jobs // (clients - stalled))
    with Daemon(folder, log_level="warning") as daemon, ExitStack() as stack:
        process = Path(f"/proc/{daemon.process.pid}")
        others = stack.enter_context(ProcessPoolExecutor(1))
        others.submit(int).result()  # forks before there are sockets to inherit
        for way in range(stalled):
            stall(stack.enter_context(daemon.connect()), way % 3)
        work = others.submit(run_clients, daemon.socket, model, active, each)
        with daemon.connect() as connection:
            while not work.done():
                start = time.perf_counter()
                connection.call("status")
                delays.append(time.perf_counter() - start)
                resident = int((process / "statm").read_text().split()[1]) * os.sysconf(
                    "SC_PAGE_SIZE"
                )
                samples.append((resident >> 20, len(os.listdir(process / "fd"))))
                time.sleep(0.01)
        assert work.result() == ["pass"] * active * each
        assert daemon.sql("SELECT count(*), count(DISTINCT job_id) FROM results") == [
            (6 * active * each, active * each)
        ]
    assert len(list((folder / "out").iterdir())) == active * each
    quarters = [samples[i * len(samples) // 4 : (i + 1) * len(samples) // 4 + 1] for i in range(4)]
    peaks = [", ".join(str(max(s[k] for s in quarter)) for quarter in quarters) for k in (0, 1)]
    p99 = 1e3 * statistics.quantiles(delays * 2, n=100)[-1]
    return (
        f"{clients} clients, {stalled} of them stalled, and {active * each:,} jobs: none lost; "
        f"by quarter, RSS peaked at {peaks[0]} MiB and open files at {peaks[1]}; "
        f"status p99 {p99:.1f} ms (target 50)"
    )


def grow(database: Path, jobs: int, rows_each: int) -> None:
    """Copies the one job, and its first result with losses that vary."""
    with closing(sqlite3.connect(database)) as sql, sql:
        numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        for table, changed, count in (
            ("job", {"id": "i + 1", "key": "NULL"}, jobs),
            (
                "result",
                {
                    "job_id": f"2 + (i - 1) / {rows_each}",
                    "position": "i",
                    "loss": "i * 7919 % 100003",
                },
                jobs * rows_each,
            ),
        ):
            columns = [
                changed.get(row[1], row[1]) for row in sql.execute(f"PRAGMA table_info({table})")
            ]
            sql.execute(
                f"{numbers} INSERT INTO {table} SELECT {', '.join(columns)} "
                f"FROM n, (SELECT * FROM {table} LIMIT 1)",
                (count,),
            )


def large_database(folder: Path, jobs: int, rows_each: int) -> str:
    with Daemon(folder) as daemon:
        model = models.save(folder / "model.safetensors", models.small_tensors())
        daemon.run("compress", model, folder / "model.qz", "--codec", "tq4")
        daemon.stop()
        grow(daemon.database, jobs, rows_each)
        daemon.start()
        figures = []
        for command in (["jobs"], ["show"], ["results", "--worst", "20"]):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                printed = daemon.run(*command).stdout
                times.append(time.perf_counter() - start)
            assert command != ["results", "--worst", "20"] or len(printed.splitlines()) == 21
            figures.append(f"{' '.join(command)} {1e3 * statistics.median(times):.0f} ms")
    return f"{jobs * rows_each:,} rows in {jobs:,} jobs: {', '.join(figures)} (target 100)"
