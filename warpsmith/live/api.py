"""The Python API. Settings that it does not take come from the environment and warpsmith.toml, as for a command."""

import atexit
import dataclasses
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from warpsmith.errors import Error, SetupError
from warpsmith.export.folder import check_destination
from warpsmith.live import checking
from warpsmith.live.command import command
from warpsmith.live.packages import import_folder
from warpsmith.records import Precision, Status
from warpsmith.tasks.capture import task as capturing
from warpsmith.tasks.capture.calls import Call, Target, twin

Location = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """An attempt's fields as `--json` prints them. Timings are None unless `status` is "correct"."""

    attempt_id: int
    status: str
    message: str
    speedup: float | None
    speedup_vs: dict[str, float] | None
    latency_us: float | None
    device_us: float | None
    baseline: str | None
    outcome: str | None


@dataclass(frozen=True, kw_only=True)
class Result:
    """`module` stands in for the original, and shares its weights. `verdict` was measured on it, guards included.

    If no kernel was found, `verdict` and `source` are None and `module` computes as the original does. `advice` says
    so, or names the PyTorch setting that is as fast as the kernel.
    """

    verdict: Verdict | None
    advice: str | None
    module: torch.nn.Module = field(repr=False)
    source: str | None = field(repr=False)


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _verdict(row: Mapping[str, Any]) -> Verdict:
    if Status(row["status"]).blameless:
        raise Error(f"{row['status']}: {row['message']}")
    return Verdict(**{part.name: row[part.name] for part in dataclasses.fields(Verdict)})


def _captured(target: Target, calls: Sequence[Call]) -> capturing.Captured:
    captured = capturing.capture(target, calls)
    for note in captured.notes:
        warnings.warn(f"{captured.task.name}: {note}", stacklevel=3)
    return captured


def _task_file(captured: capturing.Captured, folder: Path) -> Path:
    (path := folder / re.sub(r"\W", "_", captured.task.name) / "task.py").parent.mkdir()
    path.write_text(captured.task.source, encoding="utf-8")
    return path


def _judging(db: Location | None, baselines: Sequence[str] | None, precision: Precision | None) -> dict[str, object]:
    names = baselines if baselines is None or isinstance(baselines, str) else ",".join(baselines)
    return {"db": db and os.fspath(db), "baselines": names, "precision": precision}


def capture(target: Target, example_inputs: Any, *, more_inputs: Sequence[Any] = ()) -> str:
    """The source of a task for a module or a function.

    `example_inputs` is a tuple of arguments, a dict of keyword arguments or one tensor. Each of `more_inputs` is
    another such example, and makes another workload.
    """
    return _captured(target, [Call.of(inputs) for inputs in (example_inputs, *more_inputs)]).task.source


def evaluate(
    target: Target | Location,
    example_inputs: Any = (),
    source: str | None = None,
    *,
    more_inputs: Sequence[Any] = (),
    db: Location | None = None,
    baselines: Sequence[str] | None = None,
    precision: Precision | None = None,
) -> Verdict:
    """Judge `source`, which defines ModelNew, and store it as an attempt.

    `target` is a module or a function with its examples, or else a task's name or file.
    """
    if not isinstance(source, str):
        raise SetupError("give the candidate's text as `source`")
    options = _judging(db, baselines, precision)
    with tempfile.TemporaryDirectory() as name:
        (candidate := Path(name, "evaluate")).write_text(source, encoding="utf-8", errors="replace")
        if not isinstance(target, str | os.PathLike):
            captured = _captured(target, [Call.of(inputs) for inputs in (example_inputs, *more_inputs)])
            target, options["device"] = _task_file(captured, Path(name)), captured.device
        return _verdict(command("eval", os.fspath(target), candidate, options=options))


def optimize(
    target: Target,
    example_inputs: Any,
    *,
    model: str | None = None,
    base_url: str | None = None,
    turns: int | None = None,
    more_inputs: Sequence[Any] = (),
    language: str | None = None,
    db: Location | None = None,
    baselines: Sequence[str] | None = None,
    precision: Precision | None = None,
    output: Location | None = None,
) -> Result:
    """Have a language model write a kernel for a module or a function, and return a drop-in for it.

    The target is captured as by `capture`, and left as it is. The best kernel is exported to the folder `output`, or
    to a temporary one, and checked once more on the real weights and the examples.
    """
    calls = [Call.of(inputs) for inputs in (example_inputs, *more_inputs)]
    captured, target = _captured(target, calls), capturing.unwrapped(target)
    original = twin(target).eval() if isinstance(target, torch.nn.Module) else _Function(target).eval()
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="warpsmith-")), ignore_errors=True)
    check_destination(destination := Path(output or folder / "export"), force=False)
    task = _task_file(captured, folder)
    options = _judging(db, baselines, precision) | {"device": captured.device, "language": language}

    run = command("run", task, options=options | {"model": model, "base_url": base_url, "turns": turns})
    if run["error"] and not run["best"]:
        raise Error(run["stop_reason"])
    if not run["best"]:
        advice = f"No correct kernel was found in {run['attempts']} attempts: {run['stop_reason']}."
        return Result(verdict=None, advice=advice, module=original, source=None)
    number = run["best"]["attempt_id"]
    exported = command("export", task, options=options | {"attempt": number, "output": destination})

    package = import_folder(destination / exported["module"])
    module = twin(original) if isinstance(target, torch.nn.Module) else _Function(target).eval()
    package._guard.adopt(module, tuple(range(len(calls))))
    for call in calls:
        checking.check(original, module, call, checking.tolerance_of({"": package}))
    source = command("show", number, options={"db": options["db"]})["source"]
    return Result(verdict=_verdict(exported), advice=exported["advice"], module=module, source=source)
