"""From a request to a verdict."""

import contextlib
import platform
import signal
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from pydantic import TypeAdapter

from warpsmith.errors import InfraError
from warpsmith.records import Baseline, Certificate, Check, Inspection, Roofline, Status, TaskReport, Timing, Verdict
from warpsmith.sandbox.judge import instruments
from warpsmith.sandbox.judge.bench import CERTIFY, SEARCH, Bench, Effort, Machine
from warpsmith.sandbox.judge.environment import describe_environment
from warpsmith.sandbox.judge.exam import Budget, Exam, Unsound
from warpsmith.sandbox.judge.package import test_package
from warpsmith.sandbox.judge.probe import Probe
from warpsmith.sandbox.judge.problem import Problem
from warpsmith.sandbox.judge.reference import BREAKS, InvalidTask, is_the_devices
from warpsmith.sandbox.judge.requests import Certify, Describe, Evaluate, Profile, Request, Stage, TestPackage
from warpsmith.sandbox.judge.roofline import measure_ceilings, roofline
from warpsmith.sandbox.judge.session import Failed
from warpsmith.sandbox.judge.signature import signature
from warpsmith.sandbox.judge.survey import TASK_FILE, survey, total_bytes
from warpsmith.tasks.loading import explain
from warpsmith.text import digest

PROBE_SECONDS = 600
BASELINES_LAST_SECONDS = 24 * 3600
_KEPT_PROBLEMS, _KEPT_WEIGHT_BYTES = 8, 64 << 20
_BASELINES = TypeAdapter(tuple[Baseline, ...])
_GPU_IS_FULL = "\nOther judges and programs hold GPU memory too; try `--judges 1`, and see `nvidia-smi`."
_NO_OWN_KERNEL = (
    "the output is still right with the candidate's own kernels switched off, so PyTorch does all the work; "
    "a kernel of its own must compute part of the result"
)


class _Laps:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def end(self, phase: str) -> None:
        began, self._last = self._last, time.perf_counter()
        self.seconds[phase] = round(self._last - began, 3)


class Judge:
    def __init__(self, machine: Machine, tell: Callable[[Stage], None]) -> None:
        self._machine, self._tell = machine, tell
        self._device = torch.device(machine.setup.device.kind)
        self._environment = describe_environment(machine.setup)
        self._problems: OrderedDict[tuple[str, str], Problem] = OrderedDict()
        self._cleanup = contextlib.ExitStack()

    def answer(self, request: Request) -> TaskReport | Verdict | Certificate | Inspection:
        """May raise NeedsBuild. Call `tidy` afterwards in any case."""
        try:
            try:
                return self._answer(request)
            except (Failed, InfraError, RuntimeError) as error:
                if "out of memory" not in str(error) or self._machine.turns.is_staying_alone:
                    raise
            self.tidy()  # the memory may have been another judge's
            self._machine.turns.stay_alone()
            return self._answer(request)
        except Unsound as variation:
            self.tidy()
            self._problems.pop((request.task.hash, request.rules.precision), None)
            return self.answer(replace(request, skip=request.skip | {str(variation)}))
        except Failed as failure:
            verdict = self._verdict(request, failure.status, failure.message)
        except InvalidTask as error:
            verdict = self._verdict(request, Status.INVALID_TASK, str(error))
        except (InfraError, OSError, torch.OutOfMemoryError) as error:
            advice = _GPU_IS_FULL if self._device.type == "cuda" and "out of memory" in str(error) else ""
            verdict = self._verdict(request, Status.INFRA_ERROR, str(error)[:600] + advice)
        if isinstance(request, Describe):
            return TaskReport(environment=self._environment, refusal=verdict)
        return Certificate(source=request.source, verdict=verdict) if isinstance(request, Certify) else verdict

    def tidy(self) -> None:
        self._cleanup.close()
        if self._device.type == "cuda" and torch.cuda.memory_reserved() > 1 << 29:
            torch.cuda.empty_cache()
        self._machine.turns.leave()

    def _answer(self, request: Request) -> TaskReport | Verdict | Certificate | Inspection:
        laps = _Laps()
        self._machine.turns.share()
        laps.end("wait")
        problem = self._problem(request)
        bench = Bench(self._machine, problem, request.rules, self._cleanup)
        laps.end("probe")
        if isinstance(request, Describe):
            return TaskReport(
                environment=self._environment,
                facts=problem.facts,
                signature=signature(problem) if request.with_signature else None,
                baselines=self._baselines(bench) if request.with_baselines else (),
                roofline=self._roofline(bench),
            )
        assert isinstance(request, Evaluate)
        exam = bench.start(bench.subject(request.source, request.builds))
        with self._explaining(exam, request):
            exam.homeless = exam.session.wait_done().homeless
            if isinstance(request, Certify):
                return self._certify(bench, exam, request)
            if isinstance(request, TestPackage):
                return test_package(exam.session, request.builds, self._machine.setup.cache)
            if isinstance(request, Profile):
                return self._profile(bench, exam, request)
            laps.end("load")
            self._check(exam, SEARCH)
            laps.end("check")
            timing = bench.time({"": exam}, SEARCH, request.source)[""]
            laps.end("time")
            verdict = self._conclude(exam, request, timing)
            laps.end("own kernel")
        baselines = self._baselines(bench, exam)
        laps.end("baselines")
        return verdict.model_copy(
            update={"baselines": baselines, "roofline": self._roofline(bench), "phases": laps.seconds}
        )

    def _verdict(self, request: Request, status: Status, message: str, **fields: object) -> Verdict:
        known = {"status": status, "message": message, "rules": request.rules, "environment": self._environment}
        return Verdict.model_validate(known | fields)

    def _problem(self, request: Request) -> Problem:
        key = request.task.hash, request.rules.precision
        if key in self._problems and not isinstance(request, Certify):
            self._problems.move_to_end(key)
            return self._problems[key]
        setup, turns = self._machine.setup, self._machine.turns

        def on_large() -> None:
            signal.alarm(0)
            turns.stay_alone()
            signal.alarm(PROBE_SECONDS)

        def stage(variation: str) -> None:
            self._tell(Stage(variation))

        gpu = self._environment.gpu
        memory = setup.memory or (gpu.memory_bytes if gpu else setup.jail.memory)
        stage("plain")
        signal.alarm(PROBE_SECONDS)  # its default action ends this process, even inside a kernel that hangs
        try:
            found = survey(request.task, self._device, on_large)
            problem = Probe(found, request.rules.precision, memory, request.skip, stage).run(request.task)
        except (InvalidTask, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            if self._device.type == "cuda":
                torch.cuda.synchronize()  # raises, and ends this process, if the task has ruined the context
            raise InvalidTask(explain(error, TASK_FILE)) from None
        finally:
            signal.alarm(0)
        stage("")
        if not problem.large and total_bytes(problem.weights.values()) < _KEPT_WEIGHT_BYTES:
            self._problems[key] = problem
            if len(self._problems) > _KEPT_PROBLEMS:
                self._problems.popitem(last=False)
        return problem

    def _baselines(self, bench: Bench, finished: Exam | None = None) -> tuple[Baseline, ...]:
        """From the cache, which keeps them by task, GPU and software for a day at most."""
        setup, names = self._machine.setup, bench.baseline_names()
        day = int(time.time() // BASELINES_LAST_SECONDS)
        place = platform.node(), setup.device.identity, self._environment, setup.runtime.parent.name, setup.memory
        name = f"baselines-{digest(bench.problem.task.hash, names, bench.rules.precision, place, day)}"

        def measure(entry: Path) -> None:
            self._machine.turns.share()
            exams = bench.start_baselines(names)
            baselines = bench.baselines(names, bench.time(exams, SEARCH))
            (entry / "baselines.json").write_bytes(_BASELINES.dump_json(baselines))

        if not (entry := setup.cache.find(name)):
            if finished:
                finished.session.close()
            if self._machine.turns.is_staying_alone:
                # Another judge may hold this entry's lock and be waiting for the device, so we must not wait for it.
                entry = setup.cache.get(name, measure, wait=False)
            else:
                self._machine.turns.leave()
                entry = setup.cache.get(name, measure)
        return _BASELINES.validate_json((entry / "baselines.json").read_bytes())

    def _roofline(self, bench: Bench) -> Roofline | None:
        def measure(entry: Path) -> None:
            with self._machine.turns.alone():
                measure_ceilings(self._device, self._environment.threads, entry)

        setup, problem = self._machine.setup, bench.problem
        name = f"ceilings-{digest(platform.node(), setup.device.identity, self._environment)}"
        try:
            entry = setup.cache.get(name, measure, wait=False)  # we may hold the device, so must not wait for a lock
        except RuntimeError:  # no memory to spare, or no bf16: the verdict stands without a diagnosis
            return None
        return roofline(problem.least_bytes, problem.operations, bench.rules.precision, entry, problem.facts.tolerance)

    def _check(self, exam: Exam, effort: Effort) -> None:
        exam.check(1 if exam.problem.large else effort.passes)
        if self._device.type == "cuda" and not exam.problem.large:
            exam.check_stream("default")

    def _conclude(self, exam: Exam, request: Evaluate, timing: Timing) -> Verdict:
        evidence, notes = exam.evidence(), []
        failed = [key for key in exam.session.loads if key in request.builds and request.builds[key].error]
        if request.rules.allow_torch_only:
            if failed and len(failed) == len(exam.session.loads):
                raise Failed(Status.REJECTED, "it fell back to PyTorch")
        elif not exam.own_kernels_matter(exam.problem.weights):
            raise Failed(Status.REJECTED, _NO_OWN_KERNEL)
        if failed:
            notes.append("one of its extensions failed to build, and it went on without")
        if exam.homeless:
            notes.append(f"it has no place for the reference's {_some(exam.homeless)}")
        return self._verdict(request, Status.CORRECT, "", timing=timing, evidence=evidence, notes=notes)

    def _certify(self, bench: Bench, exam: Exam, request: Certify) -> Certificate:
        self._check(exam, CERTIFY)
        exam.session.pause()  # others may time while the baselines compile
        names = bench.baseline_names()
        exams = bench.start_baselines(names)
        timings = bench.time({"": exam, **exams}, CERTIFY, request.source)
        for baseline in exams.values():
            baseline.session.close()
        checks = [Check(name="stock build, in a new process", result="passed"), self._side_stream(exam)]
        verdict = self._conclude(exam, request, timings[""])
        verdict = verdict.model_copy(
            update={"baselines": bench.baselines(names, timings), "roofline": self._roofline(bench)}
        )
        self._cleanup.close()
        own, subject = exam.own_kernels(request.source), bench.subject(request.source, request.builds)
        with ThreadPoolExecutor(1 if exam.problem.large else None) as threads:
            checks += threads.map(
                partial(instruments.sanitize, self._machine, subject, kernels=own), instruments.SANITIZERS
            )
        return Certificate(source=request.source, verdict=verdict, checks=tuple(checks))

    def _profile(self, bench: Bench, exam: Exam, request: Profile) -> Inspection:
        self._check(exam, SEARCH)
        exam.sample_profile(Budget(1, 1, 0))
        self._cleanup.close()
        subject = bench.subject(request.source, request.builds)
        return instruments.count(self._machine, subject, exam.own_kernels(request.source))

    def _side_stream(self, exam: Exam) -> Check:
        name = "non-default stream"
        if self._device.type != "cuda":
            return Check(name=name, result="not run", detail="it needs a GPU")
        problem, gpu = exam.problem, self._environment.gpu
        if gpu and 4 * (problem.input_bytes + problem.output_bytes) > (self._machine.setup.memory or gpu.memory_bytes):
            return Check(name=name, result="not run", detail="there is no memory for a second copy of the inputs")
        exam.check_stream("side")
        return Check(name=name, result="passed")

    @contextlib.contextmanager
    def _explaining(self, exam: Exam, request: Evaluate) -> Iterator[None]:
        """Put a failure down to its first cause, and stop the worker whatever happens."""
        try:
            yield
        except Failed as failure:
            last = request.builds.get(exam.session.loads[-1]) if exam.session.loads else None
            if last and last.error:
                raise Failed(Status.COMPILE_ERROR, last.error) from None
            if failure.status is Status.INCORRECT and exam.homeless:
                cause = (
                    f"ModelNew has no parameter or buffer with the name and shape of the reference's "
                    f"{_some(exam.homeless)}. Weights arrive by load_state_dict, so renamed ones keep their own values."
                )
                raise Failed(failure.status, f"{cause}\n{failure.message}") from None
            raise
        except BREAKS as error:
            if is_the_devices(error):
                raise
            raise InvalidTask(f"the reference failed on a later call: {explain(error, TASK_FILE)}") from error
        finally:
            exam.session.kill()


def _some(names: list[str]) -> str:
    return ", ".join(name[:80] for name in names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
