"""Stands in for Python and its runner, so that the daemon's side is tested without PyTorch.

It does what the job's text says: a JSON object whose members are steps, in order.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

request = json.loads(sys.stdin.readline())


def send(**message):
    print(json.dumps(message), flush=True)


def wait_for(path):
    """With a child of its own, as a runtime may have."""
    child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with Path(request["work"], "starts").open("a") as starts:
        starts.write(".")
    Path(f"{path}.new").write_text(f"{os.getpid()} {child.pid}")
    Path(f"{path}.new").rename(f"{path}.waiting")
    while not Path(path).exists():
        send(progress=0.5)
        time.sleep(0.02)


def describe(path):
    files = {
        role: {file.name: file.stat().st_size for file in [link, *link.glob("*")] if file.is_file()}
        for role in ("reference", "candidate")
        if request[role] and (link := Path(request[role]))
    }
    starts = Path(request["work"], "starts")
    Path(path).write_text(
        json.dumps(request | files | {"starts": starts.exists() and len(starts.read_text())})
    )


def write(path):
    """The real runner syncs what it writes, and the trial of power cuts must hear of that."""
    output = Path(request["output"])
    output.write_bytes(Path(path).read_bytes())
    if address := os.environ.get("QUANTD_SYNCS"):
        with socket.socket(socket.AF_UNIX) as recorder:
            recorder.connect(address)
            recorder.sendall(f"{output.resolve()}\n".encode())
            recorder.recv(1)


STEPS = {
    "wait_for": wait_for,
    "describe": describe,
    "environment": lambda path: Path(path).write_text(json.dumps(dict(os.environ))),
    "print": print,
    "complain": lambda text: print(text, file=sys.stderr, flush=True),
    "signal": lambda name: os.kill(os.getpid(), signal.Signals[name]),
    "exit": sys.exit,
    "write": write,
    "error": lambda error: send(error=error),
    "answer": lambda answer: send(answer=answer),
}

if request["task"] == "check":
    send(answer={})
else:
    for step, argument in json.loads(Path(request["text"]).read_text()).items():
        STEPS[step](argument)
