"""hf:// names and the cache's variables, judged by huggingface_hub."""

import getpass
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.utils import parse_hf_uri

CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME")
COMMITS = {
    "main": "a" * 40,
    "v1.0": "b" * 40,
    "refs/pr/1": "c" * 40,
    "refs/convert/f16": "d" * 40,
    "fix/rope": "e" * 40,
}


@pytest.fixture
def cache(model, monkeypatch):
    for repository in ("hub/models--org--name", "hub/models--gpt2"):
        for ref, commit in COMMITS.items():
            path, snapshot = Path(repository, "refs", ref), Path(repository, "snapshots", commit)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(commit)
            (snapshot / "sub").mkdir(parents=True)
            for name in ("model.safetensors", "sub/a@b c.safetensors"):
                shutil.copy(model, snapshot / name)
    monkeypatch.setenv("HF_HUB_CACHE", os.path.abspath("hub"))
    return Path("hub").absolute()


def located(daemon, name):
    return Path(daemon.json("check", name, "--dry-run")["source"])


def snapshot_of(repository, revision, cache):
    return snapshot_download(repository, revision=revision, cache_dir=cache, local_files_only=True)


def test_each_form_names_what_huggingface_hub_says(daemon, cache):
    revisions = ("", "@v1.0", "@refs/pr/1", "@refs%2Fpr%2f1", "@refs/convert/f16", "@fix%2Frope")
    for revision in (*revisions, "@" + "b" * 40):
        for path in ("", "/", "/model.safetensors", "/sub", "/sub/a@b c.safetensors"):
            for prefix in ("", "models/"):
                name = f"hf://{prefix}org/name{revision}{path}"
                uri = parse_hf_uri(name)
                expected = Path(snapshot_of(uri.id, uri.revision, cache), uri.path_in_repo)
                assert located(daemon, name) == expected, name


@pytest.mark.parametrize(
    ("name", "repository", "revision", "path"),
    [
        ("gpt2", "gpt2", None, ""),
        ("models/gpt2", "gpt2", None, ""),
        ("gpt2@main/sub", "gpt2", None, "sub"),
        ("org/name@fix/rope", "org/name", "fix/rope", ""),
    ],
)
def test_names_with_no_owner_and_branches_with_a_slash(
    daemon, cache, name, repository, revision, path
):
    expected = Path(snapshot_of(repository, revision, cache), path)
    assert located(daemon, f"hf://{name}") == expected


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("datasets/org/name", "invalid_request", "not datasets"),
        ("spaces/org/name", "invalid_request", "not spaces"),
        ("buckets/org", "invalid_request", "not buckets"),
        ("models/", "invalid_request", "write hf://ORG/NAME"),
        ("org/name@", "invalid_request", "write hf://ORG/NAME"),
        ("org/name@%2E%2E", "invalid_request", "write hf://ORG/NAME"),
        ("org/name/sub/../../x", "invalid_request", "write hf://ORG/NAME"),
        ("models/org/other", "not_found", "hf download org/other"),
        ("org/name@refs/pr/2/q4.gguf", "not_found", "--revision refs/pr/2 --include 'q4.gguf*'"),
    ],
)
def test_what_is_refused(refused, cache, name, code, message):
    refused("check", f"hf://{name}", code=code, words=[message])


ORACLE = """
import importlib, json, os, sys
from huggingface_hub import constants
base = dict(os.environ)
for variables in json.loads(sys.argv[1]):
    os.environ.clear()
    os.environ.update(base | variables)
    print(importlib.reload(constants).HF_HUB_CACHE)
"""


def test_the_cache_is_where_huggingface_hub_has_it(daemon):
    values = ["~", "~/hf", f"~{getpass.getuser()}/quantd-absent", "~no-such-user/hf", "a/~/b"]
    values += [
        "$SCRATCH/hf",
        "/x${SCRATCH}y/$UNSET/${UNSET}$",
        "${SCRATCH",
        "$TILDE/hf",
        "$EMPTY/h",
    ]
    cases = [{}, *({name: value} for name in CACHE_VARIABLES for value in values)]
    cases += [{name: f"/{name}" for name in CACHE_VARIABLES[skip:]} for skip in range(3)]
    environment = {k: v for k, v in os.environ.items() if k not in CACHE_VARIABLES}
    environment |= {"HOME": os.path.abspath("home"), "SCRATCH": os.path.abspath("scratch")}
    environment |= {"TILDE": "~", "EMPTY": ""}
    oracle = [sys.executable, "-c", ORACLE, json.dumps(cases)]
    caches = subprocess.check_output(oracle, env=environment, text=True).splitlines()
    for variables, cache in zip(cases, caches, strict=True):
        failure = daemon.run("check", "hf://org/name", status=2, env=environment | variables)
        assert f" is not in {cache}; " in failure.stderr, variables
