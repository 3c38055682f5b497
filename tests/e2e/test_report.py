"""The HTML report, as text and in a real browser."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from support import models, plant
from support.mocking import mocked_daemon, script
from support.models import gaussian, save

pytestmark = pytest.mark.heavy
HOSTILE = [
    "</script><script>document.title='x'</script>",
    "<img src=x onerror=alert(1)>.1.w",
    "<!--<script>@STYLE@ \u202e",
]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("NO CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def report(daemon, browser, *jobs, command="report", status=0):
    daemon.run(command, *jobs, "-o", "report.html", status=status)
    page, trouble, address = browser.new_page(), [], Path("report.html").absolute().as_uri()
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda happened: trouble.append(happened))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert trouble == []


def names(page):
    return page.locator("#tensors tbody td:first-child").all_text_contents()


def colours(page, canvas):
    return page.evaluate(
        """selector => {
            const canvas = document.querySelector(selector);
            const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
            const columns = new Set();
            for (let i = 0; i < data.length; i += 4)
                if (data[i] > 150 && data[i + 1] < 80)
                    columns.add(i / 4 % canvas.width / canvas.width);
            return [...columns];
        }""",
        canvas,
    )


@pytest.mark.extended
def test_a_broken_conversion(daemon, browser):
    tensors = {
        f"layers.{i}.{name}.weight": gaussian(128, 128, seed=10 * i + k)
        for i in range(12)
        for k, name in enumerate("qk")
    }
    tensors |= {name: gaussian(8) for name in HOSTILE}
    spoilt = tensors | {
        "layers.7.k.weight": plant.changed(tensors["layers.7.k.weight"], slice(64, 80), 0)
    }
    del spoilt[HOSTILE[0]]
    daemon.run("compress", save(Path("b.safetensors"), spoilt), "b.qz", "--codec", "tq4")
    daemon.run("verify", save(Path("a.safetensors"), tensors), "b.qz", status=1)
    with report(daemon, browser) as page:
        assert page.title().startswith("fail: quantd verify") and page.locator("img").count() == 0
        assert "layers.7.k.weight: local_damage" in page.inner_text("#faults")
        assert names(page)[:2] == [HOSTILE[0], "layers.7.k.weight"]
        assert {HOSTILE[1], HOSTILE[2].replace("\u202e", "\\u202e")} < set(names(page))
        red = colours(page, "#profiles canvas")
        assert len([x for x in red if 0.5 <= x < 0.625]) > 50 and colours(page, "#rate")

        page.get_by_role("button", name="tensor").click()
        assert names(page)[3:9:2] == [f"layers.{i}.k.weight" for i in range(3)]
        page.fill("#filter", "LAYERS.1*.q")
        assert names(page) == [f"layers.{i}.q.weight" for i in (1, 10, 11)]
        page.fill("#filter", "")
        page.select_option("#only", "2")
        assert len(names(page)) == 2
        page.locator("#map td", has_text="\u00d7").first.click()
        assert names(page) == ["layers.7.k.weight"]


@pytest.mark.extended
def test_jobs_with_no_error_to_draw(daemon, browser, model):
    for job in (("check", model), ("compress", model, "m.qz")):
        daemon.run(*job)
        with report(daemon, browser) as page:
            assert len(names(page)) == 6 and page.locator("#rate").is_hidden()


@pytest.mark.extended
def test_evaluations(browser, model, tmp_path):
    hostile = shutil.copy(model, "<img src=x onerror=alert(1)>")
    over = [{"diagnosis": "diverges", "detail": "too far"}]
    with mocked_daemon(tmp_path) as own:
        own.run(
            "evaluate", model, hostile, *script(evaluation={"layer_errors": [1e-4, 1e-4, None]})
        )
        with report(own, browser) as page:
            assert page.locator("#evaluations td").all_text_contents()[1:4] == [
                hostile,
                "5.0 MB",
                "4.50",
            ]
            assert min(colours(page, "#layers")) > 2 / 3 and page.locator("#weights").is_hidden()
        own.run(
            "evaluate",
            model,
            model,
            *script(findings=over, evaluation={"candidate_bytes": 1000}),
            status=1,
        )
        with report(own, browser, 1, 2) as page:
            assert page.locator("#evaluations tr").count() == 3
            assert max(colours(page, "#divergence")) < 1 / 2


@pytest.mark.extended
def test_a_hundred_thousand_tensors(daemon, browser):
    header, size = models.header_for(
        {f"layers.{i // 500}.experts.{i % 500}.w": ("F32", [4]) for i in range(100_000)}
    )
    many = models.save_raw(
        Path("many.safetensors"), header, gaussian(size // 4, dtype=np.float32).tobytes()
    )
    daemon.run("decompress", many, "half.safetensors", "--dtype", "f16")
    with report(daemon, browser) as page:
        assert page.locator("*").count() < 5000
        page.click("#next")
        assert page.inner_text("#range") == "201 to 400 of 100,000"
        page.fill("#filter", "layers.199.experts.499")
        assert len(names(page)) == 1


def test_the_page_holds_the_results_and_no_name_breaks_out(daemon):
    source = save(Path("m.safetensors"), {name: gaussian(8, 128) for name in HOSTILE})
    results = daemon.results("compress", source, "m.qz", "--codec", "tq4")
    daemon.run("report", "-o", "report.html")
    page = Path("report.html").read_text()
    [text] = re.findall(r'<script id="data"[^>]*>(.*?)</script', page, re.DOTALL)
    data = json.loads(text)
    rows = [dict(zip(data["columns"], values, strict=True)) for values in data["rows"]]
    assert "<" not in text and {row["tensor"] for row in rows} == set(HOSTILE)
    for row in rows:
        assert row["relative_mse"] == pytest.approx(results[row["tensor"]]["relative_mse"])


def test_only_a_report_is_replaced_unasked(daemon, model):
    daemon.run("check", model)
    before = model.read_bytes()
    assert daemon.json("report", "-o", model, status=2)["error"]["code"] == "output_exists"
    assert "nowhere/r.html" in daemon.run("report", "-o", "nowhere/r.html", status=2).stderr
    assert "-o report.html" in daemon.run("report", status=2).stderr
    assert model.read_bytes() == before and list(Path().iterdir()) == [model]


def test_a_comparison_has_a_map_and_no_verdict(daemon, browser):
    tensors = models.small_tensors()
    moved = {"model.layers.1.mlp.up_proj.weight": gaussian(192, 64, seed=99), "new": gaussian(4)}
    first, second = (
        save(Path("a.safetensors"), tensors),
        save(Path("b.safetensors"), tensors | moved),
    )
    daemon.run("compare", first, second)
    with report(daemon, browser) as page:
        assert "pass" not in page.title() + page.inner_text("body")
        assert "5 identical, 1 moved, 1 added" in page.inner_text("#totals")
        assert page.locator("#map td[title]").count() == 7
        assert page.locator("#map td[title^=new]").inner_text() == "+"
        assert names(page)[:2] == list(moved)


@pytest.mark.extended
def test_a_batch(browser, tmp_path):
    save(Path("m.safetensors"), {"w": gaussian(64, 128)})
    script("text", evaluation={"kl_mean": 0.125})
    steps = [
        {"compress": "<b>{codec}.qz", "codec": ["tq3", "tq4"]},
        {"verify": "*tq3*", "min-cosine": 0.9999},
        {"evaluate": "all", "text": "text"},
    ]
    Path("b.yaml").write_text(json.dumps({"model": "m.safetensors", "steps": steps}))
    with (
        mocked_daemon(tmp_path) as daemon,
        report(daemon, browser, "b.yaml", command="batch", status=1) as page,
    ):
        rows = [row.split("\t") for row in page.locator("#outputs tr").all_inner_texts()[1:]]
        assert [(row[0], float(row[4]), row[-1].lower()) for row in rows] == [
            ("<b>tq3.qz", 0.125, "fail"),
            ("<b>tq4.qz", 0.125, "pass"),
        ]
        assert "--min-cosine" in page.locator("#faults").inner_text()
