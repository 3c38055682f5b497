"""One user's daemon, from a login, from cron, after a logout, and from another host."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.daemon import QCTL, QUANTD
from support.fuse import Mount


@pytest.fixture
def hosts():
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("NO SECOND HOST: a host name of its own needs root")


def test_cron_finds_the_daemon_of_a_login(user):
    assert user.daemon(XDG_RUNTIME_DIR=user.runtime) == user.daemon()


def test_a_login_finds_the_daemon_of_cron(user):
    assert user.daemon() == user.daemon(XDG_RUNTIME_DIR=user.runtime)


def test_a_daemon_is_found_after_a_logout_removed_its_socket(user):
    pid = user.daemon(XDG_RUNTIME_DIR=user.runtime)
    shutil.rmtree(user.runtime)
    assert user.daemon(XDG_RUNTIME_DIR=user.runtime) == pid
    assert not user.runtime.exists()
    assert json.loads(user.run("metrics", "--json", XDG_RUNTIME_DIR=user.runtime))["pid"] == pid

    user.runtime.mkdir()
    assert user.daemon(XDG_RUNTIME_DIR=user.runtime) == pid
    other = {"XDG_RUNTIME_DIR": user.runtime, "XDG_STATE_HOME": user.home / "other"}
    assert user.daemon(**other) != pid
    user.end(pid)
    assert (user.runtime / "quantd.sock").is_socket()


@pytest.mark.parametrize("kind", ["absent", "relative", "a file", "another user's"])
def test_an_unusable_runtime_directory_is_left_alone(user, kind):
    runtime = {"absent": user.runtime / "gone", "relative": "."}.get(kind, user.runtime)
    if kind == "a file":
        user.runtime.rmdir()
        user.runtime.touch()
    elif kind == "another user's" and os.geteuid() == 0:
        os.chown(runtime, 64001, 64001)
    elif kind == "another user's":
        runtime = "/"
    user.daemon(XDG_RUNTIME_DIR=runtime)
    status = json.loads(user.run("status", "--json", XDG_RUNTIME_DIR=runtime))
    assert status["socket"] == str(user.home / ".local/state/quantd/quantd.sock")


def test_a_home_too_long_for_a_socket_address(user):
    user.home /= "long" * 50
    pid = user.daemon()
    path = user.home / ".local/state/quantd/quantd.sock"
    assert json.loads(user.run("--socket", path, "status", "--json"))["socket"] == str(path)
    user.end(pid, signal.SIGKILL)
    user.end(user.daemon())
    assert not path.exists()


def test_the_note_of_a_crashed_daemon_does_not_lead_to_another(user):
    user.end(user.daemon(XDG_RUNTIME_DIR=user.runtime), signal.SIGKILL)
    other = user.daemon(XDG_RUNTIME_DIR=user.runtime, XDG_STATE_HOME=user.home / "other")
    assert user.daemon() != other


def test_the_lock_names_this_host(user):
    pid = user.daemon()
    message = user.run(program=QUANTD, status=3)
    assert f"process {pid} of this host, {socket.gethostname()}," in message


@pytest.mark.extended
def test_cron_finds_a_socket_in_the_usual_runtime_directory(user, hosts):
    """As it would systemd's, whose daemon has not started and so has left no note."""
    pid = user.daemon(XDG_RUNTIME_DIR=user.runtime, XDG_STATE_HOME=user.home / "other")
    script = 'mount -t tmpfs tmpfs /run && mkdir -p /run/user/0 && mount --bind "$0" /run/user/0'
    words = ("--mount", "sh", "-c", script + ' && exec "$1" status --json', user.runtime, QCTL)
    assert json.loads(user.run(*words, program="unshare"))["pid"] == pid


@pytest.mark.extended
def test_a_lock_that_holds_across_hosts_names_the_other(user, hosts):
    pid = user.daemon(host="login1")
    assert f"on the host login1 (process {pid})" in user.run(program=QUANTD, host="b", status=3)


@pytest.mark.extended
def test_a_container_with_a_new_name_recovers_its_local_state(user, hosts, model):
    user.run("check", model, host="first")
    user.end(user.daemon(host="first"), signal.SIGKILL)
    user.daemon(host="second")
    assert len(json.loads(user.run("jobs", "--json", host="second"))) == 1


@pytest.mark.extended
def test_a_shared_home_whose_locks_do_not_reach_other_hosts(user, hosts, model):
    home = user.home
    with Mount(home, home.with_name("a")) as a, Mount(home, home.with_name("b")) as b:
        first = {"host": "login1", "HOME": a.path, "XDG_RUNTIME_DIR": user.runtime}
        second = {"host": "login2", "HOME": b.path}
        state = home / ".local/state/quantd"

        def files():
            return {f.name: f.read_bytes() for f in state.glob("*") if f.is_file()}

        try:
            user.run("check", model, **first)
            pid = user.daemon(**first)
            before = files()
            for command in ("jobs", "status"):
                message = user.run(command, status=2, **second)
                assert f"on the host login1 (process {pid}), and this is login2" in message
            assert files().items() >= before.items()

            # The message's two remedies.
            assert user.daemon(XDG_STATE_HOME=home.with_name("local"), **second) != pid
            user.end(pid, signal.SIGKILL)
            message = user.run("jobs", status=2, **second)
            Path(message.split("remove ")[1].strip()).unlink()
            pid = user.daemon(**second)
            assert len(json.loads(user.run("jobs", "--json", **second))) == 1

            # Its own crash does not keep a host out, nor does another's orderly exit.
            user.end(pid, signal.SIGKILL)
            user.end(user.daemon(**second))
            user.daemon(**first)
        finally:
            user.end_all()
