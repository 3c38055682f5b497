"""What the table of commands does not say: a function's positional arguments, and its result."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    default: str | None = None
    passing: str = ""  # the call on a CommandLine that takes it
    help: str = ""


@dataclass(frozen=True)
class Overload:
    returns: str
    narrowed: list[Parameter] = field(default_factory=list)


@dataclass(frozen=True)
class Shape:
    positional: list[Parameter]
    returns: str
    returns_help: str
    result: str = "_results.single(line)"
    overloads: list[Overload] = field(default_factory=list)


def job(name: str, annotation: str = "JobId", default: str | None = None) -> Parameter:
    meaning = "a Job or its id"
    if "Iterable" in annotation:
        meaning += ", or a list of them"
    return Parameter(name, annotation, default, f"jobs({name})", meaning)


def path(name: str, meaning: str = "a path, or hf://ORG/NAME") -> Parameter:
    return Parameter(name, "StrPath", None, f"path_word({name})", meaning)


def narrow(parameter: Parameter, annotation: str, default: str | None = None) -> Parameter:
    return replace(parameter, annotation=annotation, default=default)


LATEST = replace(job("job", "JobId | None", "None"), help="a Job or its id; by default your latest")
SEVERAL = job("job", "JobId | Iterable[JobId]")
ANY_JOBS = job("job", "JobId | Iterable[JobId] | None", "None")
ALL, DRY_RUN, JUNIT, MARKDOWN, PART = (
    Parameter(name, "") for name in ("all", "dry_run", "junit", "markdown", "part")
)
TENSOR = Parameter(
    "tensor", "str | None", "None", "text_word(tensor)", "a name, a glob or FILE:NAME"
)
SQL = Parameter("sql", "str", None, "text_word(sql)", "one statement")
OUTPUT = Parameter(
    "output", "StrPath | None", "None", 'path("output", output)', "the file to write"
)

ROWS = "list[Row]", "A list of dicts, which pandas.DataFrame takes.", "_results.rows(line)"
OBJECT = "Row", "A dict of what `qctl --json` prints."
ONE_JOB = Shape([LATEST], "Job", "The job as it is now.", "_results.jobs(Job, line)[0]")

QUERIES = {
    "inspect": Shape(
        [path("model"), TENSOR], "Row", 'A dict. Without `tensor`, its "tensors" are rows.'
    ),
    "jobs": Shape([], *ROWS),
    "show": ONE_JOB,
    "results": Shape(
        [ANY_JOBS],
        "list[Row] | str",
        f"{ROWS[1]} With `markdown` or `junit`, the text.",
        "_results.rows(line)",
        [
            Overload(
                "list[Row]",
                [LATEST, *(narrow(flag, "Literal[False]", "False") for flag in (MARKDOWN, JUNIT))],
            ),
            Overload("str", [narrow(MARKDOWN, "Literal[True]")]),
            Overload("str", [narrow(JUNIT, "Literal[True]")]),
        ],
    ),
    "diff": Shape([job("before"), job("after")], *ROWS),
    "report": Shape([ANY_JOBS, OUTPUT], "Path", "The file.", 'Path(_results.single(line)["path"])'),
    "query": Shape([SQL], *ROWS),
    "wait": Shape(
        [ANY_JOBS],
        "Job | list[Job]",
        "The job, or a list for a list or `all`. One that failed or was cancelled raises JobError.",
        "_results.one_or_list(Job, line)",
        [
            Overload("Job", [LATEST, narrow(ALL, "Literal[False]", "False")]),
            Overload("list[Job]", [narrow(SEVERAL, "Iterable[JobId]")]),
            Overload("list[Job]", [narrow(LATEST, "None", "None"), narrow(ALL, "Literal[True]")]),
        ],
    ),
    "pause": ONE_JOB,
    "resume": ONE_JOB,
    "retry": ONE_JOB,
    "cancel": Shape(
        [SEVERAL],
        "Job | list[Job]",
        "The job, or a list for a list.",
        "_results.one_or_list(Job, line)",
        [
            Overload("Job", [narrow(SEVERAL, "JobId")]),
            Overload("list[Job]", [narrow(SEVERAL, "Iterable[JobId]")]),
        ],
    ),
    "rm": Shape([ANY_JOBS], "int", "How many jobs were removed.", "_results.removed(line)"),
    "batch": Shape(
        [path("file", "the batch, in YAML")],
        "Row",
        'A dict of what `qctl --json` prints. A step that fails shows in its "result".',
    ),
    "status": Shape([], *OBJECT),
    "metrics": Shape([], *OBJECT),
    "formats": Shape([], *OBJECT),
    "selftest": Shape([], *ROWS),
    "shutdown": Shape([], *OBJECT),
}

# Job's methods, and the functions that they are.
METHODS = {
    name: name for name in ("results", "report", "wait", "pause", "resume", "retry", "cancel")
}
METHODS["refresh"] = "show"

JOB_PATHS = {
    "SRC": path("source"),
    "DST": path("destination", "the output itself, whose parent must exist"),
    "OUT": path("output", "the output itself, whose parent must exist"),
    "DIR": path("directory", "where the parts are"),
}


def job_shape(arguments: str, runs_in_parts: bool) -> Shape:
    whole = [narrow(PART, "None", "None")]
    return Shape(
        [JOB_PATHS.get(word) or path(word.lower()) for word in arguments.split()],
        "Job | Row",
        'The Job, even if its verdict is "fail". One that failed or was cancelled raises JobError. '
        + ("`dry_run` and `part` give a dict." if runs_in_parts else "`dry_run` gives a dict."),
        "_results.submitted(Job, line)",
        [
            Overload("Job", [narrow(DRY_RUN, "Literal[False]", "False"), *whole]),
            Overload("Row", [narrow(DRY_RUN, "Literal[True]"), *whole]),
            *([Overload("Row", [narrow(PART, "str")])] if runs_in_parts else []),
            Overload("Job | Row"),
        ],
    )
