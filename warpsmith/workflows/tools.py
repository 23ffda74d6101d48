"""The tools that a model may call. Their descriptions and their answers' words are in prompts/tools."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from warpsmith import prompts
from warpsmith.agent.certify import certify
from warpsmith.errors import Error, SetupError
from warpsmith.llm.replies import candidates_in
from warpsmith.records import Attempt, Draft, Task, timed
from warpsmith.records.summary import summarize
from warpsmith.tasks.resolve import resolve_one
from warpsmith.workflows.evaluate import evaluate
from warpsmith.workflows.workshop import Workshop

_HISTORY = 30
_HISTORY_FIELDS = ("attempt_id", "parent_id", "status", "speedup", "baseline", "outcome", "certified")
# The judge describes its device along with a task, and this is the lightest.
_ANY_TASK = "permute_columns"


@dataclass(frozen=True)
class ToolResult:
    """What a model reads, and the same for a program."""

    text: str
    fields: Mapping[str, Any]


def _as_text(tool: Callable[..., ToolResult]) -> Callable[..., str]:
    @functools.wraps(tool)
    def call(**arguments: Any) -> str:
        return tool(**arguments).text

    return call


class Toolbox:
    """A bad argument raises SetupError. Attempts are stored under `origin`.

    With `only_run`, the tools show nothing of other runs' attempts.
    """

    def __init__(self, shop: Workshop, origin: str, only_run: int | None = None) -> None:
        self._shop, self._origin, self._only_run = shop, origin, only_run
        self._sandbox, self._store, self._rules = shop.sandbox, shop.store, shop.rules()

    def tools(self) -> list[tuple[Callable[..., str], str]]:
        """For the built-in agent, with their descriptions."""
        return [(_as_text(getattr(self, name)), text) for name, text in prompts.tool_descriptions().items()]

    def warm_up(self) -> None:
        """Start a judge and build the harness while the client is still thinking. A failure shows at the first call."""

        def prepare() -> None:
            with contextlib.suppress(Error, OSError):
                self._shop.prepare(1)

        threading.Thread(target=prepare, daemon=True).start()

    def _correct(self, attempt_id: int) -> Attempt:
        attempt = self._store.attempt(attempt_id)
        if not (attempt.verdict and attempt.verdict.timing):
            raise SetupError(f"attempt {attempt_id} is not correct")
        return attempt

    def gpu_specs(self) -> ToolResult:
        environment = self._shop.describe(resolve_one(_ANY_TASK), with_baselines=False).environment
        return ToolResult(prompts.render("tools/gpu_specs", environment=environment), {"environment": environment})

    def describe_task(self, task: Task) -> ToolResult:
        self._shop.progress.doing(task, "probing the task and timing its baselines")
        report = self._shop.describe(task, with_baselines=True)
        self._shop.progress.doing(task, None)
        text = f"{prompts.system(report, self._rules, with_tools=True)}\n\n{prompts.task(task, report)}"
        baselines = {
            name: {x: timing.on(self._rules.clock).median for x, timing in timed(part.baselines).items()}
            for name, part in report.parts.items()
        }
        fields = {"task": task.name, "task_hash": task.hash, "rules": self._rules.model_dump(exclude={"against"})}
        return ToolResult(text, fields | {"baselines_us": baselines.pop("", None), "workloads": baselines or None})

    def compile(self, source: str) -> ToolResult:
        result = self._sandbox.compile(candidates_in(source)[-1])
        fields = {"status": result.status, "message": result.message}
        return ToolResult(prompts.render("tools/compile", result=result), fields)

    def submit(self, task: Task, source: str, parent: int | None = None) -> ToolResult:
        if parent is not None and self._store.attempt(parent).task_hash != task.hash:
            raise SetupError(f"attempt {parent} is for another task")
        draft = Draft(origin=self._origin, parent_id=parent, source=candidates_in(source)[-1])
        (attempt,) = evaluate(self._shop, task, [draft])
        self._shop.progress.doing(task, None)
        assert attempt.verdict
        text = prompts.render("tools/submit", attempt=attempt, feedback=prompts.feedback_on(attempt.verdict))
        return ToolResult(text, summarize(attempt))

    def profile(self, attempt_id: int) -> ToolResult:
        attempt = self._correct(attempt_id)
        inspections = self._sandbox.profile(self._store.task_of(attempt), attempt.source or "", self._rules)
        launches = [
            {"workload": name or None, **launch.model_dump()}
            for name, x in inspections.items()
            for launch in x.launches
        ]
        return ToolResult(prompts.render("tools/profile", inspections=inspections), {"launches": launches})

    def disassemble(self, attempt_id: int) -> ToolResult:
        listings = self._sandbox.disassemble(self._store.attempt(attempt_id).source or "")
        kernels = [{"kernel": listing.kernel, "mix": dict(listing.mix)} for listing in listings]
        return ToolResult(prompts.render("tools/disassemble", listings=listings), {"kernels": kernels})

    def sanitize(self, attempt_id: int) -> ToolResult:
        attempt = self._correct(attempt_id)
        task = self._store.task_of(attempt)
        attempt = certify(attempt, task, self._rules, self._sandbox, self._store, self._shop.progress)
        assert attempt.certificate
        found = {"checks": attempt.certificate.checks, "failure": attempt.certificate.failure}
        text = prompts.render("tools/sanitize", certificate=attempt.certificate)
        return ToolResult(text, {**summarize(attempt, as_certified=True), **found})

    def history(self, task: Task) -> ToolResult:
        store, device, run_id = self._store, self._sandbox.device, self._only_run
        attempts = deque(store.summaries(task_hash=task.hash, run_id=run_id, device=device), _HISTORY)
        best = store.best(self._rules.clock, run_id=run_id) if run_id else store.winner(task, self._rules, device)
        rows = [{name: value for name, value in row.items() if name in _HISTORY_FIELDS} for row in attempts]
        fields = {"attempts": rows, "best": summarize(best) if best else None}
        return ToolResult(prompts.render("tools/history", attempts=attempts, best=best), fields)
