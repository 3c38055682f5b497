"""The README's first run and the guide's tasks, typed as a reader would. The shared box, which
needs systemd, is in tests/e2e/test_systemd.py."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support import models, transcripts
from support.daemon import QCTL, Daemon

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M")


@pytest.fixture
def follow():
    for name in MODELS:
        if not (found := models.fetch_real_model((name,))):
            pytest.skip("NO REAL MODEL: it could not be downloaded")
        shutil.copytree(found[1], Path(name).name)

    def type_in(text):
        steps = list(transcripts.steps_in(text))
        assert any(step.command.startswith("qctl") for step in steps)
        for step in steps:
            transcripts.follow(step, ["bash", "-c"], env=environment)

    with Daemon(python=sys.executable) as fresh:  # the pages show job ids
        path = f"{QCTL.parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "QUANTD_SOCKET": str(fresh.socket)}
        yield type_in


def test_the_first_run_in_the_readme(follow):
    follow(transcripts.section("README.md", "A first run"))


@pytest.mark.parametrize(
    "task", ["Publish a set of GGUF files", "Check someone's quant", "Archive fine-tunes"]
)
def test_a_task_of_the_guide(follow, task):
    follow(transcripts.section("docs/guide.md", task))
