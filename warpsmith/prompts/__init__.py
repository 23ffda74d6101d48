"""The words that a model reads. They are all in the templates beside this file."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from warpsmith.records import Attempt, Rules, Task, TaskReport, timed
from warpsmith.text import duration, shorten


def _fenced(code: str, language: str = "python") -> str:
    """A fence that nothing in the code can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}{language}\n{code.strip(chr(10))}\n{fence}"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(fenced=_fenced, duration=duration, shorten=shorten, timed=timed)
    return environment


def render(template: str, **values: object) -> str:
    return re.sub(r"\A\s+|\s+\Z", "", _templates().get_template(f"{template}.md.j2").render(values))


def system(report: TaskReport, rules: Rules) -> str:
    return render("system", environment=report.environment, rules=rules)


def task(task: Task, report: TaskReport) -> str:
    return render("task", task=task, facts=report.facts, baselines=report.baselines, environment=report.environment)


def answer(attempt: Attempt) -> str:
    """An earlier reply, cut down to its opening words and the very source that line numbers refer to."""
    said = attempt.reply.text.rpartition("</think>")[2].partition("```")[0].strip() if attempt.reply else ""
    return render("answer", said="" if "class ModelNew" in said else said, source=attempt.source)


def feedback(attempt: Attempt, best: Attempt | None, *, closing: bool, shown: Sequence[Attempt] = ()) -> str:
    """Only the `closing` feedback has the profile, and the best kernel's source if it is not among those `shown`."""
    is_shown = best is not None and any(other.id == best.id for other in shown)
    return render(
        "feedback", attempt=attempt, verdict=attempt.verdict, best=best, best_is_shown=is_shown, closing=closing
    )
