"""The server's tools: the judge's own, and those that lead from a model's file to an installed package."""

import ast
import contextlib
import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from warpsmith import prompts
from warpsmith.errors import SetupError
from warpsmith.export.folder import check_destination
from warpsmith.export.formats import Format
from warpsmith.llm.replies import candidates_for
from warpsmith.records import StoredTask, Task, TaskFile, current_versions
from warpsmith.records.summary import advice, summarize
from warpsmith.tasks.resolve import builtin_tasks, resolve
from warpsmith.text import read_source, shorten, unix_newlines
from warpsmith.workflows.export import export_all, picked_attempt
from warpsmith.workflows.lookup import modules_for, one_task
from warpsmith.workflows.serving import installing
from warpsmith.workflows.serving.models import ModelRequest, absolute_source, work_on_model
from warpsmith.workflows.settings import Asking
from warpsmith.workflows.tools import Toolbox, ToolResult
from warpsmith.workflows.workshop import Workshop

# These only read the store or files, and answer at once.
QUICK = ("history", "list_tasks")
# These time a whole model, or build on what earlier calls have stored.
EXCLUSIVE = ("find_regions", "accelerate", "export", "install")
_MOST_TASKS = 200


def words() -> dict[str, Any]:
    """The server's `instructions`, and the descriptions of its `tools` and of their `arguments`."""
    found = tomllib.loads(Path(prompts.__file__).with_name("tools").joinpath("served.toml").read_text())
    return found | {"tools": prompts.tool_descriptions() | found["tools"]}


def _path(given: str) -> Path:
    if not given.strip():
        raise SetupError("the path is empty")
    return Path(given).expanduser().resolve()


def _candidate(task: Task | None, source: str | None, file: str | None) -> str:
    if file and not source:
        if not (path := _path(file)).is_file():
            raise SetupError(f"there is no file {path}")
        return candidates_for(task, read_source(path, "candidate"), path.parent)[-1]
    if file or source is None:
        raise SetupError("give the candidate either as `source` or as `file`")
    return candidates_for(task, unix_newlines(source))[-1]


def _description(task: Task) -> str | None:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return shorten((ast.get_docstring(ast.parse(task.source)) or "").partition("\n")[0], 200) or None
    return None


class ServedTools:
    """`asking` is used only when a client asks for the server's language model."""

    def __init__(self, shop: Workshop, asking: Asking) -> None:
        self._shop, self._store, self._asking = shop, shop.store, asking

    def _tell(self, text: str) -> None:
        self._shop.progress.notice(None, text)

    def _shop_for(self, task: Task) -> Workshop:
        """A region's kernels are judged by the rules that `accelerate` will hold them to."""
        regions = (region for record in self._store.accelerations() for region in record.regions)
        if any(region.task == task.source for region in regions):
            return replace(self._shop, settings=self._shop.settings.for_regions())
        return self._shop

    def _toolbox(self, task: Task | None = None) -> Toolbox:
        return Toolbox(self._shop_for(task) if task else self._shop, origin="mcp")

    def _task(self, reference: str) -> Task:
        return one_task(self._store, reference, self._tell)

    def _toolbox_of(self, attempt_id: int) -> Toolbox:
        return self._toolbox(self._store.task_of(self._store.attempt(attempt_id)))

    def gpu_specs(self) -> ToolResult:
        return self._toolbox().gpu_specs()

    def describe_task(self, task: str) -> ToolResult:
        return self._toolbox(found := self._task(task)).describe_task(found)

    def compile(self, source: str | None = None, file: str | None = None) -> ToolResult:
        return self._toolbox().compile(_candidate(None, source, file))

    def submit(
        self, task: str, source: str | None = None, parent: int | None = None, file: str | None = None
    ) -> ToolResult:
        return self._toolbox(found := self._task(task)).submit(found, _candidate(found, source, file), parent)

    def profile(self, attempt_id: int) -> ToolResult:
        return self._toolbox_of(attempt_id).profile(attempt_id)

    def disassemble(self, attempt_id: int) -> ToolResult:
        return self._toolbox_of(attempt_id).disassemble(attempt_id)

    def sanitize(self, attempt_id: int) -> ToolResult:
        return self._toolbox_of(attempt_id).sanitize(attempt_id)

    def history(self, task: str) -> ToolResult:
        return self._toolbox(found := self._task(task)).history(found)

    def _known_tasks(self) -> list[tuple[str, Task | StoredTask]]:
        """With names that mean just them: a plain one may also be a built-in task's, a file's or a namesake's."""
        builtin, stored = resolve(builtin_tasks()), self._store.catalog()
        named: list[tuple[str, Task | StoredTask]] = [(task.name, task) for task in builtin]
        hashes, names = {task.hash for task in builtin}, Counter([*builtin_tasks(), *(task.name for task in stored)])
        for task in reversed(current_versions(stored)):
            if task.hash not in hashes:
                named.append((task.reference if names[task.name] > 1 or task.paths else task.name, task))
        return named

    def list_tasks(self, folder: str | None = None) -> ToolResult:
        found_there = resolve([folder], self._tell) if folder else []
        named = [(x.path if isinstance(x, TaskFile) else x.name, x) for x in found_there] or self._known_tasks()
        counts, tasks = self._store.counts(), []
        for name, task in named[:_MOST_TASKS]:
            description = _description(task if isinstance(task, Task) else self._store.task(task))
            tasks.append({"task": name, "description": description, "attempts": counts.get(task.hash, 0)})
        found = {"tasks": tasks, "left_out": len(named) - len(tasks)}
        return ToolResult(prompts.render("tools/list_tasks", **found), found)

    def _on_model(
        self,
        model: str,
        output: str,
        train: bool,
        regions: int,
        force: bool,
        *,
        tasks_only: bool,
        asking: Asking | None,
    ) -> dict[str, Any]:
        if regions < 1:
            raise SetupError("`regions` must be at least 1")
        shop, source = self._shop, absolute_source(model)
        rules = shop.settings.for_regions().rules(shop.sandbox.kind)
        request = ModelRequest(
            source, _path(output), train, regions, force, tasks_only, shop.settings, rules, shop.sandbox.device, asking
        )
        label = Task(name=Path(source).name, source="")
        doing = shop.progress.doing
        return work_on_model(shop.store, request, lambda line: doing(label, shorten(line, 200) or "loading it"))

    def find_regions(
        self, model: str, output: str, train: bool = False, regions: int = 6, force: bool = False
    ) -> ToolResult:
        found = self._on_model(model, output, train, regions, force, tasks_only=True, asking=None)
        found = {name: found[name] for name in ("time_us", "inductor_failure", "regions")}
        return ToolResult(prompts.render("tools/find_regions", **found), found)

    def accelerate(
        self,
        model: str,
        output: str,
        train: bool = False,
        regions: int = 6,
        force: bool = False,
        ask_model: bool = False,
    ) -> ToolResult:
        if ask_model and not self._asking.model:
            raise SetupError("this server was started without --model; submit kernels for the regions yourself")
        asking = self._asking if ask_model else None
        found = self._on_model(model, output, train, regions, force, tasks_only=False, asking=asking)
        return ToolResult(prompts.render("tools/accelerate", **found), found)

    def export(
        self,
        task: str,
        output: str,
        attempt_id: int | None = None,
        format: Format = "package",
        force: bool = False,
    ) -> ToolResult:
        tasks = modules_for(self._store, task, self._tell)
        ((module, found),) = tasks.items()
        check_destination(folder := _path(output), force=force)
        picked = None if attempt_id is None else picked_attempt(self._store, attempt_id, [found])
        (written,) = export_all(self._shop_for(found), tasks, folder, picked, form=format)
        if isinstance(written, Exception):
            raise written
        certificate = written.attempt.certificate
        assert certificate
        fields: dict[str, Any] = {"path": str(written.folder), "module": module, "advice": advice(certificate.verdict)}
        fields |= summarize(written.attempt, as_certified=True)
        return ToolResult(prompts.render("tools/export", format=format, **fields), fields)

    def install(self, path: str, target: str | None = None) -> ToolResult:
        label, progress = Task(name="install", source=""), self._shop.progress
        found = installing.install(
            _path(path),
            _path(target) if target else None,
            lambda line: progress.doing(label, shorten(line, 200) or None),
        )
        return ToolResult(prompts.render("tools/install", target=target and _path(target), **found), found)
