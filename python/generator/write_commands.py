"""Prints quantd/client/_commands.py, from what print_commands.c says of the table of commands."""

import json
import keyword
import sys
import textwrap
from pathlib import Path
from typing import Any

from shapes import METHODS, QUERIES, Parameter, Shape, job_shape

HEADER = '''"""A function for each command, which the build writes from common/command_table.h."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, overload

from quantd.client import _results
from quantd.client._command_line import CommandLine, JobId, StrPath
from quantd.client._progress import Progress
from quantd.client._record import JobRecord, Row
from quantd.client._results import JobError
'''
JOB_CLASS = '''class Job(JobRecord):
    """A job, as the daemon last described it.

    It has an `id`, `kind`, `state`, `verdict`, `summary`, `error`, `source` and `destination`, and
    `json` holds all that the daemon said. Its methods ask the daemon that it came from, and those
    that give the job back bring it up to date.
    """
'''

# For each type of option: its annotation, and the method of CommandLine that takes it.
TYPES = {
    "integer": ("int", "text"),
    "size": ("int | str", "text"),
    "real": ("float", "text"),
    "text": ("str", "text"),
    "texts": ("str | Iterable[str]", "texts"),
    "pairs": ("Mapping[str, Any] | str | Iterable[str]", "pairs"),
    "jobs": ("JobId | Iterable[JobId]", "job_options"),
    "path": ("StrPath", "path"),
    "document": ("StrPath | Mapping[str, Any]", "document"),
}
ABOUT_PRINTING = {"json", "csv", "help"}
IMPLIED_BY_A_JOB = {"markdown", "junit", "socket", "no_start", "all"}
OWN_HELP = {
    "detach": "give the job at once, instead of waiting for it",
    "dry_run": "only estimate the sizes, disk and memory it would take",
}
PROGRESS = Parameter(
    "progress",
    "Progress",
    "None",
    "follow(progress)",
    "whether to show a bar (default: in terminals and notebooks), or a function to call with the "
    "bytes done and their total",
)


def parameter_of(option: dict[str, Any]) -> Parameter:
    name, kind = option["name"], option["type"]
    if name == "events":
        return PROGRESS
    variable = f"{name}_" if keyword.iskeyword(name) else name
    meaning = OWN_HELP.get(name, option["help"]).replace("may be repeated", "one or several")
    if option["choices"]:
        meaning += f". Choices: {option['choices']}"
    if kind == "flag":
        return Parameter(variable, "bool", "False", f'flag("{name}", {variable})', meaning)
    if kind == "texts" and option["metavar"] == "KEY=VALUE":
        kind, meaning = "pairs", f"{meaning}, as a dict"
    if option["metavar"] == "ID":
        kind = "jobs"
    if kind == "document":
        meaning += "; a file, or its contents as a dict"
    annotation, method = TYPES[kind]
    passing = f'{method}("{name}", {variable})'
    return Parameter(variable, f"{annotation} | None", "None", passing, meaning)


def signature(name: str, shape: Shape, parameters: list[Parameter], returns: str) -> str:
    lines = [
        f"{each.name}: {each.annotation}" + (f" = {each.default}" if each.default else "")
        for each in parameters
    ]
    if len(lines) > len(shape.positional):
        lines.insert(len(shape.positional), "*")
    return f"def {name}(\n" + "".join(f"    {line},\n" for line in lines) + f") -> {returns}:"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def entry(text: str, hanging: int) -> str:
    return textwrap.fill(text, 92, initial_indent=" " * 4, subsequent_indent=" " * hanging)


def docstring(command: dict[str, Any], shape: Shape, parameters: list[Parameter]) -> str:
    paragraphs = [
        sentence(command["summary"]),
        f"This is `qctl {command['name']} {command['arguments']}".rstrip() + "`, whose help says:",
        textwrap.indent(command["description"], " " * 4),
        "Args:\n" + "\n".join(entry(f"{each.name}: {each.help}", 8) for each in parameters),
        "Returns:\n" + entry(shape.returns_help, 4),
        "Raises:\n" + entry("Error: quantd refused, for the reason in its `code`.", 8),
    ]
    text = "\n\n".join(paragraphs).replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return f'"""{text}\n"""'


def parameters_of(command: dict[str, Any], shape: Shape) -> list[Parameter]:
    left_out = ABOUT_PRINTING | {each.name for each in shape.positional}
    options = [parameter_of(each) for each in command["options"] if each["name"] not in left_out]
    return shape.positional + options


def function(command: dict[str, Any], shape: Shape) -> str:
    name, parameters = command["name"], parameters_of(command, shape)
    definitions = []
    for overload in shape.overloads:
        narrowed = {each.name: each for each in overload.narrowed}
        taken = [narrowed.get(each.name, each) for each in parameters]
        definitions.append(f"@overload\n{signature(name, shape, taken, overload.returns)} ...")
    body = [
        docstring(command, shape, parameters),
        f'line = CommandLine("{name}")',
        *(f"line.{each.passing}" for each in parameters),
        f"return {shape.result}",
    ]
    definitions.append(signature(name, shape, parameters, shape.returns))
    return "\n".join([*definitions, textwrap.indent("\n".join(body), " " * 4)])


def shape_of(command: dict[str, Any]) -> Shape | None:
    if not command["submits"]:
        return QUERIES.get(command["name"])
    runs_in_parts = any(option["name"] == "part" for option in command["options"])
    return job_shape(command["arguments"], runs_in_parts)


def method(name: str, command: dict[str, Any]) -> str:
    """The function, with the job itself as its first argument."""
    shape = QUERIES[command["name"]]
    _, *taken = parameters_of(command, shape)
    taken = [each for each in taken if each.name not in IMPLIED_BY_A_JOB]
    returns = shape.overloads[0].returns if shape.overloads else shape.returns
    passed = "".join(f", {each.name}={each.name}" for each in taken)
    return (
        f"{signature(name, shape, [Parameter('self', 'Job'), *taken], returns)}\n"
        f'    """{sentence(command["summary"])} See `quantd.{command["name"]}`."""\n'
        f"    return {command['name']}(self{passed})"
    )


def module(commands: list[dict[str, Any]]) -> str:
    table = {command["name"]: command for command in commands}
    functions = {
        name: function(each, shape) for name, each in table.items() if (shape := shape_of(each))
    }
    methods = "\n\n".join(method(name, table[command]) for name, command in METHODS.items())
    names = "".join(f'    "{name}",\n' for name in ["Job", "JobError", *sorted(functions)])
    job_class = f"{JOB_CLASS}\n{textwrap.indent(methods, ' ' * 4)}"
    return "\n\n\n".join([f"{HEADER}\n__all__ = [\n{names}]", *functions.values(), job_class])


if __name__ == "__main__":
    print(module(json.loads(Path(sys.argv[1]).read_bytes())))
