"""results --junit, as expat reads it."""

import resource
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from support import checkpoints, models
from support.models import gaussian, save


@pytest.fixture
def junit(daemon):
    """The suites, once their counts and their names have been checked."""

    def run(*arguments, **options):
        root = ElementTree.fromstring(
            daemon.run("results", "--junit", *arguments, **options).stdout
        )
        assert root.tag == "testsuites"
        for suite in root:
            for count, tag in {
                "tests": "testcase",
                "failures": "failure",
                "errors": "error",
            }.items():
                assert int(suite.get(count)) == len(list(suite.iter(tag)))
        names = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
        assert len(set(names)) == len(names)
        return list(root)

    return run


def outcomes(suite):
    return {case.get("name"): "".join(each.tag for each in case) for case in suite.iter("testcase")}


@pytest.fixture
def mixed(daemon):
    """A job with each verdict."""
    tensors = {name: gaussian(64, 64, dtype=np.float32, seed=i) for i, name in enumerate("abcd")}
    changed = {"a": tensors["a"], "b": tensors["b"].astype(models.BF16), "c": tensors["c"] * 2}
    sides = save(Path("a.safetensors"), tensors), save(Path("b.safetensors"), changed)
    return daemon.json("verify", *sides, "--partial", status=1)["job"]


def test_each_result_is_a_case(daemon, junit, mixed):
    [suite] = junit(mixed)
    assert suite.get("name") == "verify b.safetensors"
    assert outcomes(suite) == {"a": "", "b": "", "c": "failure", "d": "system-out"}
    [worst] = daemon.json("results", mixed, "--worst", 1)
    [failure] = suite.iter("failure")
    assert failure.attrib == {"type": "scaled", "message": worst["detail"]}
    assert worst["detail"] in failure.text
    assert suite.findtext("testcase/system-out").startswith("warning: missing")
    assert daemon.json("results", "--junit") == daemon.run("results", "--junit").stdout


def test_gates_strict_and_worst(junit, mixed):
    def failed(*options, status):
        [suite] = junit(mixed, *options, status=status)
        return [name for name, outcome in outcomes(suite).items() if outcome == "failure"]

    assert failed("--strict", status=1) == ["c", "d"]
    assert failed("--max-abs-error", 0, status=1) == ["b", "c"]
    assert outcomes(junit(mixed, "--worst", 1)[0]) == {"c": "failure"}
    assert failed("--worst", 0, status=0) == ["the job"]


def test_several_jobs_are_several_suites(daemon, junit, mixed, model):
    good = daemon.json("verify", model, model)["job"]
    again = daemon.json("verify", model, model)["job"]
    suites = junit(good, mixed, again, "--strict", status=1)
    assert [suite.get("failures") for suite in suites] == ["0", "2", "0"]
    assert daemon.run("results", "--junit", good, 10**9, status=2).stdout == ""
    assert daemon.run("results", "--junit", "--csv", status=2).stdout == ""


def test_a_job_with_no_verdict_is_never_green(daemon, junit, model, endless):
    def ending(job):
        [gated] = junit(job, "--strict", status=2)
        [suite] = junit(job)
        assert outcomes(suite)["the job"] == outcomes(gated)["the job"] == "error"
        return suite.find("testcase/error")

    job = daemon.json("check", endless, "--detach")["job"]
    assert ending(job).get("type") in ("queued", "running")
    daemon.run("cancel", job)
    assert ending(job).get("type") == "cancelled"
    failed = daemon.json("verify", model, model, "--only", "absent", status=2)
    assert ending(failed["job"]).attrib == {"type": "failed", "message": failed["error"]["message"]}


def test_a_result_about_a_file_is_a_case(daemon, junit):
    tensors = models.small_tensors()
    sides = [
        checkpoints.save(Path(name), tensors, model_type="llama", rope_theta=theta)
        for name, theta in (("a", 1e4), ("b", 1e6))
    ]
    daemon.run("verify", *sides, status=1)
    assert outcomes(junit()[0])["setting_differs (fail)"] == "failure"


def test_any_name_is_well_formed(daemon, junit):
    shown = {name: name for name in ("]]>", "<a b='c'>&amp;\"", "é😀", "<!--", "%s%n")}
    shown |= {"\x01\x1b\n": r"\x01\x1b\x0a", "\ufffe\uffff": r"\ufffe\uffff", "a\0": "a\u2400"}
    tensors = {name: gaussian(8, 8, seed=i) for i, name in enumerate(shown)}
    swapped = dict(zip(tensors, np.roll(list(tensors.values()), 1, axis=0), strict=True))
    sides = save(Path("<&\x02.safetensors"), tensors), save(Path('"\uffff.safetensors'), swapped)
    daemon.run("verify", *sides, status=1)
    assert outcomes(junit()[0]) == dict.fromkeys(shown.values(), "failure")


@pytest.mark.extended
@pytest.mark.heavy
def test_the_report_need_not_fit_in_memory(daemon, junit):
    limit = 12 << 20
    entries = {f"{'layer' * 30}.{i}": ("F32", [1]) for i in range(100_000)}
    daemon.run("check", models.save_sparse(Path("many.safetensors"), entries))
    [suite] = junit(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)))
    assert outcomes(suite).keys() == entries.keys()
    assert sum(map(len, entries)) > limit
