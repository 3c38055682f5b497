"""The chart of docs/performance.md shows what that page's tables say."""

from xml.etree import ElementTree

import pytest

from bench import ratios

PAGE = ratios.PAGE.read_text()


def test_the_committed_chart_matches_the_page():
    remedy = "run `PYTHONPATH=tests python3 -m bench.ratios`"
    assert ratios.CHART.read_text() == ratios.chart(PAGE), remedy


def test_every_ratio_is_a_dot():
    dots = ElementTree.fromstring(ratios.chart(PAGE)).findall("{*}circle")
    assert len(dots) == len(list(ratios.ratios_in(PAGE))) > 100


def test_ratios_are_read_by_column_and_times_become_speeds():
    table = (
        "| | Speed ratio | Time ratio | Speed-up | KL ratio, gpt2 |\n|---|---|---|---|---|\n"
        "| a | 6 / 2 = 3 | 4 | 7 | |\n| b | | | 7 | 0.5 |"
    )
    assert [ratio for _, ratio in ratios.ratios_in(f"## Work\n\n{table}")] == [3, 0.25, 0.5]


def test_a_new_ratio_cannot_be_left_out_of_the_chart():
    with pytest.raises(ValueError, match="0 rows of the chart claim"):
        ratios.chart(PAGE + "\n## New\n\n| Speed ratio |\n|---|\n| 0.5 |\n")


def test_the_axes_are_logarithmic_with_the_better_side_on_the_right():
    speed, quality = ratios.PANELS
    assert speed.x_of(4) - speed.x_of(2) == pytest.approx(speed.x_of(1) - speed.x_of(0.5), abs=0.2)
    assert speed.x_of(2) == quality.x_of(0.5) > speed.x_of(1) == quality.x_of(1)
