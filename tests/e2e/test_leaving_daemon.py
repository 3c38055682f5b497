"""qctl connects at the moment when its daemon dies, or leaves for being idle."""

import json
import os
import select
import signal
from pathlib import Path

import pytest

from support.daemon import PATIENCE, eventually, listen


def await_input(endpoint):
    assert select.select([endpoint], [], [], PATIENCE)[0]


def connections(path):
    """A connection is listed under the listener's path, from before it is accepted."""
    return Path("/proc/net/unix").read_text().count(f" {path}\n") - 1


def check_outcome(user, client, command, **session):
    user.finish(client)
    user.daemon(**session)
    jobs = json.loads(user.run("jobs", "--json", **session))
    assert [job["verdict"] for job in jobs] == (["pass"] if "check" in command else [])


@pytest.fixture(params=["a question", "a job", "a job that does not reconnect"])
def command(request, model):
    job = ["check", model]
    return {"a question": ["jobs"], "a job": job}.get(request.param, [*job, "--reconnect", "0"])


def test_a_killed_daemon_is_replaced(user, command):
    pid = user.daemon()
    path = user.home / ".local/state/quantd/quantd.sock"
    eventually(lambda: connections(path) == 0, "earlier connections to close")
    os.kill(pid, signal.SIGSTOP)
    try:
        client = user.start(*command)
        eventually(lambda: connections(path), "qctl to connect")
    finally:
        user.end(pid, signal.SIGKILL)
    check_outcome(user, client, command)


@pytest.mark.parametrize("moment", ["before accepting", "on accepting", "before reading"])
def test_a_daemon_that_leaves_in_good_order_is_replaced(user, command, moment):
    path = user.runtime / "quantd.sock"
    with listen(path) as listener:
        client = user.start(*command, XDG_RUNTIME_DIR=user.runtime)
        await_input(listener)
        path.unlink()
        if moment != "before accepting":
            with listener.accept()[0] as connection:
                if moment == "before reading":
                    await_input(connection)
    check_outcome(user, client, command, XDG_RUNTIME_DIR=user.runtime)


def test_no_daemon_takes_the_place_of_a_named_one(user):
    path = user.runtime / "named.sock"
    with listen(path) as listener:
        client = user.start("--socket", path, "jobs")
        await_input(listener)
    assert f"no daemon is listening on {path}" in user.finish(client, status=2)
    assert not user.home.exists()


def test_a_request_that_the_daemon_has_read_is_not_sent_twice(user):
    path = user.runtime / "named.sock"
    with listen(path) as listener:
        client = user.start("--socket", path, "retry", "1")
        with listener.accept()[0] as connection, connection.makefile() as lines:
            assert json.loads(lines.readline())["method"] == "retry"
        assert "lost the daemon" in user.finish(client, status=2)
        assert connections(path) == 0


def test_a_socket_that_always_hangs_up_is_given_up(user):
    path = user.runtime / "named.sock"
    with listen(path) as listener:
        client = user.start("--socket", path, "jobs")
        for _ in range(4):
            listener.accept()[0].close()
        assert "lost the daemon" in user.finish(client, status=2)
