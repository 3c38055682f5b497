"""The socket, as a program that is not qctl sees it."""

import contextlib
import re
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest

from support import models
from support.daemon import ROOT, eventually
from support.schema import SCHEMA

Validator = jsonschema.validators.validator_for(SCHEMA)
MANY_ROWS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n {}) SELECT i FROM n"


def conforms(value, name):
    Validator({"$ref": f"#/$defs/{name}", "$defs": SCHEMA["$defs"]}).validate(value)


def test_the_schema_is_valid():
    Validator.check_schema(SCHEMA)


def test_only_its_user_can_open_the_socket(daemon):
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(daemon.state.stat().st_mode) == 0o700


def test_every_method_keeps_to_the_schema(daemon, model, endless, sanitized):
    model, endless, called = str(model.absolute()), str(endless.absolute()), set()
    with daemon.connect() as connection:

        def call(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            Validator(SCHEMA).validate(request)
            result = connection.call(method, **params)
            conforms(result, SCHEMA["results"][method])
            called.add(method)
            return result

        call("hello")
        called.add("selftest") if sanitized else call("selftest")
        call("submit", kind="compress", source=model, destination=model + ".qz", dry_run=True)
        call(
            "submit",
            kind="decompress",
            source=model,
            destination=model + ".d",
            options={"dtype": "f16", "only": ["*"]},
        )
        call("wait")
        assert call("results", worst=2)["count"] == 2
        assert call("results", gates={"max_mse": 1e-30})["judged"]["verdict"] == "fail"
        before = call("results", profiles=True)["job"]
        other = str(models.save(Path("other.safetensors"), models.small_tensors(1)).absolute())
        rule = {"reference": "*", "candidate": "*", "transpose": False}
        call("submit", kind="verify", source=model, candidate=other, options={"map": [rule]})
        assert (
            call("diff", before=before, after=call("wait")["job"])["rows"][0]["change"] == "worse"
        )
        daemon.run("compress", model, "joined.qz", "--part", "1/1", "--parts", "parts")
        call("assemble", parts=str(Path("parts").absolute()), options={"force": True})
        call("wait")
        steps = [
            {"kind": "compress", "source": model, "destination": model + ".qz"},
            {"kind": "check", "source": model + ".qz", "after": [0], "priority": -1},
        ]
        call("batch", file=model + ".yaml", steps=steps, dry_run=True)
        last = call("batch", file=model + ".yaml", steps=steps, after=[before])["steps"][1]["job"]
        call("submit", kind="check", source=model + ".qz", after=[last])
        assert call("wait")["after"] == [last]
        call("inspect", model=model)
        call("inspect", model=model, tensor="model.norm.weight", against=model)
        call("query", sql=MANY_ROWS.format("LIMIT 30000"))
        job = call("submit", kind="verify", source=endless, candidate=endless, priority=2)["job"]
        for method in ("status", "metrics", "formats", "jobs", "show", "pause", "resume"):
            call(method)
        connection.send("watch", job=job)
        assert call("hello")  # a watch does not hold up the requests behind it
        eventually(
            lambda: call("hello") and connection.events[-1]["params"].get("bytes_done"), "progress"
        )
        daemon.run("cancel", job)
        assert connection.reply()["result"]["state"] == "cancelled"
        call("retry")
        call("cancel", job=job)
        call("watch")
        call("rm", job=job)
        call("prune", older_than_seconds=10**6)
        assert {event["method"] for event in connection.events} == {"page", "progress"}
        for event in connection.events:
            conforms(event, "notification")
    assert called | {"shutdown"} == set(SCHEMA["results"])


def test_a_repeated_key_gives_the_same_job(daemon, model):
    def submit(_):
        with daemon.connect() as connection:
            paths = {"source": model.absolute(), "destination": Path("m.qz").absolute()}
            return connection.call("submit", kind="compress", key=str(model.absolute()), **paths)[
                "job"
            ]

    with ThreadPoolExecutor(4) as pool:
        [job] = set(pool.map(submit, range(4)))
    daemon.run("wait", job)
    assert submit(None) == job


@pytest.mark.parametrize(
    ("method", "params", "number", "word"),
    [
        ("statos", {}, -32601, "status"),
        ("show", {"job": "1"}, -32602, "whole number"),
        ("show", {"jobb": 1}, -32602, '"job"'),
        ("cancel", {}, -32602, "required"),
        ("submit", {"kind": "check", "source": "relative"}, -32602, "absolute"),
        ("submit", {"kind": "zip", "source": "/x"}, -32602, "compress"),
        ("submit", {"kind": "verify", "source": "/x"}, -32602, "candidate"),
        (
            "submit",
            {"kind": "check", "source": "/x", "options": {"strcit": True}},
            -32602,
            "strict",
        ),
        ("show", {"job": 10**12}, -32000, "no job"),
    ],
)
def test_a_wrong_request_gets_an_error_and_keeps_its_connection(
    daemon, method, params, number, word
):
    with daemon.connect() as connection:
        connection.send(method, **params)
        error = connection.reply()["error"]
        conforms(error, "error")
        assert error["code"] == number and word in error["message"]
        assert connection.call("hello")["protocol"] == 1


GARBAGE = {
    "text": (b"GET / HTTP/1.1\r\n", -32700),
    "binary": (b"\0\xff\xfe\x80\n", -32700),
    "cut": (b'{"jsonrpc": "2.0", "id": 1, "meth\n', -32700),
    "deep": (b"[" * 100_000 + b"\n", -32700),
    "batch": (b'[{"jsonrpc": "2.0", "id": 1, "method": "hello"}]\n', -32600),
    "no version": (b'{"id": 1, "method": "hello"}\n', -32600),
    "oversized": (b'{"a": "' + b"x" * (5 << 20), -32600),
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_costs_only_that_client_its_connection(daemon, kind):
    data, number = GARBAGE[kind]
    with daemon.connect() as bystander, daemon.connect() as client:
        with contextlib.suppress(ConnectionError):
            client.socket.sendall(data)
        assert client.reply()["error"]["code"] == number
        with contextlib.suppress(ConnectionResetError):
            assert client.reply() is None
        assert bystander.call("hello")


def test_half_a_request_holds_nobody_up(daemon):
    with daemon.connect() as slow, daemon.connect() as quitter:
        slow.socket.sendall(b'{"jsonrpc": "2.0", "id": "a", ')
        quitter.socket.sendall(b'{"jsonrpc": "2.0", "id"')
        quitter.socket.shutdown(socket.SHUT_WR)
        assert quitter.reply()["error"]["code"] == -32700
        daemon.run("status")
        slow.socket.sendall(b'"method": "hello"}\r\n')
        assert slow.reply()["id"] == "a"


def test_requests_sent_at_once_are_answered_in_order_even_after_the_last(daemon):
    with daemon.connect() as connection:
        connection.socket.sendall(b'\n\r\n{"jsonrpc": "2.0", "method": "jobs"}\n')
        for _ in range(20):
            connection.send("query", sql="SELECT 1")
            connection.send("hello")
        connection.socket.shutdown(socket.SHUT_WR)
        assert [reply["id"] for reply in iter(connection.reply, None)] == list(range(1, 41))


def test_clients_that_stall_or_vanish_hold_up_no_job_and_leave_no_thread(daemon, model, endless):
    def call_threads():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return [
                task.read_text() for task in Path(f"/proc/{daemon.process.pid}/task").glob("*/comm")
            ].count("call\n")

    job = daemon.json("check", endless, "--detach")["job"]
    with daemon.connect() as stalled, daemon.connect() as busy, daemon.connect() as watcher:
        stalled.send("query", sql=MANY_ROWS.format(""))
        busy.send("query", sql=f"SELECT count(*) FROM ({MANY_ROWS.format('')})")
        watcher.send("watch", job=job)
        eventually(lambda: call_threads() == 3, "the three calls")
        daemon.run("compress", model, "m.qz")
    eventually(lambda: call_threads() == 0, "the calls to end")
    assert daemon.json("cancel", job)["state"] == "cancelled"


def test_many_clients_at_once(daemon, model):
    with ThreadPoolExecutor(16) as pool:
        jobs = list(pool.map(lambda i: daemon.json("compress", model, f"{i}.qz"), range(32)))
    assert len({job["job"] for job in jobs}) == 32
    assert len({Path(f"{i}.qz").read_bytes() for i in range(32)}) == 1


def test_the_client_in_the_manual(daemon, model):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.S)
    done = subprocess.run(
        [sys.executable, "-c", program, daemon.socket, model, "m.qz"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines()[-1].startswith("pass")
    daemon.run("verify", model, "m.qz")
