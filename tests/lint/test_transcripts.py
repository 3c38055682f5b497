"""The comparison that holds the guide to what quantd prints must be able to fail."""

import pytest

from support.transcripts import Step, agrees, steps_in

SHOWN = ["PASS  job 1", "  9 MB in 0.2 s, 45 MB/s", "  ...", "  KL 0.050"]


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        (["PASS  job 1", "  9 MB in 9.0 s, 1 MB/s", "  a", "  b", "  KL 0.053"], True),
        (["FAIL  job 1", "  9 MB in 0.2 s, 45 MB/s", "  KL 0.050"], False),
        (["PASS  job 1", "  9 MB in 0.2 s, 45 MB/s", "  KL 0.090"], False),
        (["PASS  job 1", "  9 MB in 0.2 s, 45 MB/s", "  KL 0.050", "  note: more"], False),
        (["PASS  job 2", "  9 MB in 0.2 s, 45 MB/s", "  KL 0.050"], False),
        (["PASS  job 1"], False),
    ],
)
def test_only_times_and_rounding_may_differ(printed, is_same):
    assert agrees(SHOWN, printed) == is_same


def test_files_and_commands_come_in_order():
    page = "Save `a.yaml`:\n\n```yaml\nk: v\n```\n\n```console\n$ one\n$ two\nFAIL\n```\n"
    assert list(steps_in(page)) == [
        Step("cat >a.yaml <<'END'\nk: v\nEND", ""),
        Step("one", ""),
        Step("two", "FAIL\n"),
    ]
