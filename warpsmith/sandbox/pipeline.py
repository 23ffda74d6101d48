"""The way of a candidate through builders and judges, wherever those run."""

import ast
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from warpsmith.errors import InfraError
from warpsmith.records import BuildInfo, Certificate, Inspection, Rules, Status, Task, TaskReport, Verdict
from warpsmith.sandbox import combine
from warpsmith.sandbox.build.discover import discover
from warpsmith.sandbox.build.spec import BuildTimeout, Built, Spec, slowest_path
from warpsmith.sandbox.build.streams import launch_on_current_stream
from warpsmith.sandbox.hints import with_hint
from warpsmith.sandbox.judge.requests import Certify, Describe, Evaluate, Profile, Request, TestPackage
from warpsmith.sandbox.judges import TaskKilledJudge
from warpsmith.sandbox.source import Refusal, parse_source
from warpsmith.tasks.names import defined_names
from warpsmith.tasks.workloads import split

MAX_EXTENSIONS = 24
_PACKAGE_TESTS_SECONDS = 900.0


class Backend(Protocol):
    """Where building and judging happen.

    `kind` and `device` are the kind and the name of what is timed on, and `torch` is the version there.
    `width` candidates at once keep it busy.
    """

    kind: str
    device: str
    torch: str
    width: int

    def prepare(self, jobs: int, say: Callable[[str], None]) -> None:
        """Do the one-time work for about this many jobs now and all at once, not when each part is first needed."""

    def build(self, spec: Spec, source: str, *, stock: bool) -> Built: ...

    def ask(self, request: Request) -> Any: ...

    def close(self) -> None: ...


class _Builds:
    def __init__(self, backend: Backend, source: str, *, stock: bool) -> None:
        self._backend, self._source, self._stock = backend, source, stock
        self.results: dict[str, Built] = {}
        self._seconds = 0.0

    def add(self, specs: list[Spec]) -> None:
        wanted = {spec.key: spec for spec in specs}
        if len(self.results.keys() | wanted) > MAX_EXTENSIONS or wanted.keys() & self.results:
            limit = f"more than {MAX_EXTENSIONS} extensions, or for a different one at every import"
            raise Refusal(Status.REJECTED, f"the candidate asks for {limit}")
        began = time.perf_counter()
        with ThreadPoolExecutor() as threads:
            built = threads.map(
                lambda spec: self._backend.build(spec, self._source, stock=self._stock), wanted.values()
            )
            self.results.update(zip(wanted, built, strict=True))
        self._seconds += time.perf_counter() - began
        if any(not self.can_run(spec) and self.results[key].extension for key, spec in wanted.items()):
            raise Refusal(Status.REJECTED, "the candidate has CUDA sources, and the device here is the CPU")

    def can_run(self, spec: Spec) -> bool:
        return self._backend.kind == "cuda" or not spec.cuda

    def notes(self) -> list[str]:
        results = self.results.values()
        slow = [f"it took the slow build: {built.why_stock}" for built in results if built.why_stock]
        return slow[:1] + [warning for built in results if built.extension for warning in built.extension.warnings]

    def info(self) -> BuildInfo | None:
        if not self.results:
            return None
        return BuildInfo(path=slowest_path(self.results.values()), seconds=round(self._seconds, 3))


class Pipeline:
    """The Sandbox protocol over a backend."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def close(self) -> None:
        self.backend.close()

    def describe(
        self, task: Task, rules: Rules, *, with_baselines: bool = True, with_signature: bool = False
    ) -> TaskReport:
        def one(part: Task) -> TaskReport:
            request = Describe(part, rules, with_baselines=with_baselines, with_signature=with_signature)
            answer = _guarded(lambda: self.backend.ask(request), rules)
            return answer if isinstance(answer, TaskReport) else TaskReport(refusal=answer)

        parts = split(task)
        with ThreadPoolExecutor(len(parts)) as threads:
            return combine.reports(dict(zip(parts, threads.map(one, parts.values()), strict=True)))

    def evaluate(self, task: Task, source: str, rules: Rules) -> Verdict:
        return self._judge(Evaluate, task, source, rules).verdict

    def certify(self, task: Task, source: str, rules: Rules, *, bundle: str | None = None) -> Certificate:
        """Certifies the source as it will ship: built by torch's own builder, and launching on the current stream.

        A `bundle`, which is that source inside its package, is judged in its place.
        """
        return self._judge(Certify, task, launch_on_current_stream(source), rules, bundle)

    def test_package(self, task: Task, source: str, bundle: str, rules: Rules) -> Inspection:
        """Its tests take all workloads in one process, and run torch.compile."""
        patient = rules.model_copy(update={"timeout": max(rules.timeout, _PACKAGE_TESTS_SECONDS)})
        return self._inspect(TestPackage, next(iter(split(task).values())), source, patient, bundle)

    def profile(self, task: Task, source: str, rules: Rules) -> dict[str, Inspection]:
        """Hardware counters, by workload."""
        return {name: self._inspect(Profile, part, source, rules) for name, part in split(task).items()}

    def _inspect(
        self, kind: type[Evaluate], task: Task, source: str, rules: Rules, bundle: str | None = None
    ) -> Inspection:
        answer, _ = self._ask(kind, task, source, rules, bundle)
        return answer if isinstance(answer, Inspection) else Inspection(refusal=answer)

    def _judge(
        self, kind: type[Evaluate], task: Task, source: str, rules: Rules, bundle: str | None = None
    ) -> Certificate:
        parts = {}
        for name, part in split(task).items():
            began = time.perf_counter()
            answer, build = self._ask(kind, part, source, rules, bundle)
            verdict, checks = (answer.verdict, answer.checks) if isinstance(answer, Certificate) else (answer, ())
            additions: dict[str, Any] = {"build": build, "seconds": round(time.perf_counter() - began, 3)}
            if not verdict.status.blameless:
                additions["message"] = with_hint(verdict.message, source)
            parts[name] = Certificate(source=source, verdict=verdict.model_copy(update=additions), checks=checks)
            if parts[name].failure:
                break
        return combine.certificates(parts)

    def _ask(
        self, kind: type[Evaluate], task: Task, source: str, rules: Rules, bundle: str | None
    ) -> tuple[Any, BuildInfo | None]:
        builds = _Builds(self.backend, source, stock=kind in (Certify, TestPackage))

        def judge() -> Any:
            tree = parse_source(source)
            _require_model(tree)
            calls = discover(tree)[0]
            builds.add([call.spec for call in calls if call.certain])
            for built in builds.results.values():
                if built.error:
                    raise Refusal(Status.COMPILE_ERROR, built.error)
            # The first of the others is nearly always made. The rest may be fallbacks, and wait until asked for.
            others = [call.spec for call in calls if call.spec.key not in builds.results]
            builds.add(list(filter(builds.can_run, others))[:1])
            while True:
                answer = self.backend.ask(kind(task, rules, source=bundle or source, builds=builds.results))
                if not isinstance(answer, Spec):
                    return answer
                builds.add([answer])

        answer = _guarded(judge, rules)
        if isinstance(answer, Verdict):
            answer = answer.model_copy(update={"notes": (*answer.notes, *builds.notes())})
        return answer, builds.info()


def _require_model(tree: ast.Module) -> None:
    if "ModelNew" not in defined_names(tree):
        raise Refusal(Status.NO_CODE, "the source does not define ModelNew")


def _guarded(work: Callable[[], Any], rules: Rules) -> Any:
    try:
        return work()
    except Refusal as refusal:
        status, message = Status(refusal.status), refusal.message
    except BuildTimeout as error:
        status, message = Status.TIMEOUT, str(error)
    except TaskKilledJudge as error:
        status, message = Status.INVALID_TASK, str(error)
    except (InfraError, OSError) as error:
        status, message = Status.INFRA_ERROR, str(error)
    return Verdict(status=status, message=message, rules=rules)
