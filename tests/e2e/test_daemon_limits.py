"""The limits on connections at their real sizes, and a service manager that is slow to listen."""

import resource
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from support.daemon import PATIENCE, Daemon, eventually
from support.prometheus import samples


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2048:
        pytest.skip("TOO FEW OPEN FILES ARE ALLOWED: this needs `ulimit -n 2048`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def hold_connections(daemon, count, stack):
    held = []
    for _ in range(count):
        held.append(stack.enter_context(daemon.connect()))
        assert held[-1].call("hello")
    return held


@pytest.mark.usefixtures("many_files")
def test_1024_connections_are_served_and_the_rest_are_told_why_not(model):
    with Daemon() as own, ExitStack() as stack:
        held = hold_connections(own, 1024, stack)
        assert held[0].call("metrics")["connections"] == 1024
        for _ in range(76):
            extra = stack.enter_context(own.connect())
            assert extra.reply()["error"]["data"]["code"] == "limit_exceeded"
            assert extra.reply() is None
        for command in (("status",), ("check", model)):
            assert "limit of 1,024 connections" in own.run(*command, status=2).stderr
        assert samples(own.run("metrics", status=2).stdout) == {"up": 0}
        held[0].call("submit", kind="check", source=model.absolute())
        assert held[0].call("wait")["verdict"] == "pass"
        held[-1].socket.shutdown(socket.SHUT_RDWR)
        eventually(lambda: own.run("status", status=None).returncode == 0, "the free place")


def test_with_few_descriptors_the_limit_is_lower_and_says_so():
    with Daemon() as own, ExitStack() as stack:
        own.stop()
        own.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)))
        hold_connections(own, 50, stack)
        message = own.run("status", status=2).stderr
        assert "limit of 50 connections" in message and "open files" in message


@pytest.mark.extended
@pytest.mark.heavy
def test_silence_in_the_middle_of_a_line_ends_the_connection_after_30_seconds(daemon):
    with daemon.connect() as idle, daemon.connect() as slow, daemon.connect() as silent:
        slow.socket.sendall(b'{"jsonrpc": "2.0", ')
        start = time.monotonic()
        silent.socket.sendall(b'{"jsonrpc": "2.0", ')
        while not select.select([silent.socket], [], [], 5)[0]:
            assert time.monotonic() - start < PATIENCE
            slow.socket.sendall(b" ")
        assert time.monotonic() - start >= 30
        assert silent.reply() is None
        slow.socket.sendall(b'"id": 1, "method": "hello"}\n')
        assert slow.reply()["result"]
        assert idle.call("hello")


def test_readiness_is_sent_again_to_a_full_notification_socket():
    def fill():
        for _ in range(100):  # a sender's own buffer may fill before the receiver's queue
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                with suppress(BlockingIOError):
                    while True:
                        sender.sendto(b"filler", "notify")

    def receive_until(*wanted):
        missing = set(wanted)
        while missing:
            missing.discard(manager.recv(4096))

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("notify")
        manager.settimeout(PATIENCE)
        fill()
        with Daemon(environment={"NOTIFY_SOCKET": "notify"}) as own:
            receive_until(b"READY=1", b"STATUS=idle")
            fill()
            own.process.send_signal(signal.SIGHUP)
            eventually(lambda: "reloaded the settings" in own.log.read_text(), "the reload")
            receive_until(b"READY=1")
