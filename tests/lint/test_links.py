"""The check of links, on a small manual with known faults."""

import pytest

from lint.links import faults

OTHER = """# A runtime's `--keys`, and [more](../README.md)
## Limits
## Limits
```sh
# a comment
```
"""


def faults_in(folder, readme):
    (folder / "docs").mkdir()
    (folder / "docs/other.md").write_text(OTHER)
    (folder / "README.md").write_text(readme)
    return list(faults(folder))


@pytest.mark.parametrize(
    "readme",
    [
        "[a](docs/other.md#a-runtimes---keys-and-more) [b](docs) [c](https://example.org/x#y)",
        "[a](docs/other.md#limits) [b](docs/other.md#limits-1)",
        "# Top\n[a](#top)",
        "`table[i](x)`\n```c\ntable[i](x);\n```",
    ],
)
def test_sound_links_pass(tmp_path, readme):
    assert faults_in(tmp_path, readme) == []


@pytest.mark.parametrize(
    ("link", "fault"),
    [
        ("other.md", "there is no such file"),
        ("docs/other.md#limits-2", "that page has no such heading"),
        ("docs/other.md#a-comment", "that page has no such heading"),
        ("#limits", "that page has no such heading"),
    ],
)
def test_a_broken_link_is_named_with_its_line(tmp_path, link, fault):
    readme = f"```\n```\n[good](docs) and [`text` on two\nlines]({link})"
    assert faults_in(tmp_path, readme) == [f"README.md:4: {link}: {fault}"]
