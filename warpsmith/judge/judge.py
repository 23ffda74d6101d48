"""From a request to its answer: probe the task, run the candidate, and turn each way of failing into a status."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from warpsmith.errors import InfraError
from warpsmith.judge import briefing, yardsticks
from warpsmith.judge.bench import Bench, Machine, MissingRivalBuild
from warpsmith.judge.candidate import Candidate, Stopwatch
from warpsmith.judge.certification import certify
from warpsmith.judge.failures import Failed, MissingBuild, UnsoundVariation, WorkerKilled, ran_out_of_memory
from warpsmith.judge.package import test_package
from warpsmith.judge.problems import Problems
from warpsmith.judge.requests import (
    Answer,
    CandidateRequest,
    Certify,
    Describe,
    Evaluate,
    Locate,
    NeedsBuild,
    Profile,
    Refused,
    Request,
    Stage,
    TestPackage,
)
from warpsmith.oracle.export_facts import export_facts, refined_call
from warpsmith.oracle.ranges import hunting_trials
from warpsmith.oracle.reference import InvalidTask
from warpsmith.records import Status, TaskReport, VerdictRecord
from warpsmith.text import shorten
from warpsmith.worker.commands import Subject

_GPU_IS_FULL = "the GPU is out of memory. Other judges and programs hold some; try `--judges 1`, and see `nvidia-smi`."


class Examiner:
    def __init__(self, machine: Machine, tell: Callable[[Stage], None]) -> None:
        self._machine = machine
        self._problems = Problems(machine, tell)
        self._cleanup = contextlib.ExitStack()

    def answer(self, request: Request[Any]) -> Answer[Any]:
        """Call `tidy` afterwards."""
        printed = ""
        try:
            answer = self._answer_alone_if_need_be(request)
            printed = answer.printed if isinstance(answer, VerdictRecord) else ""
            return answer
        except MissingBuild as missing:
            return NeedsBuild(missing.spec, missing.rival if isinstance(missing, MissingRivalBuild) else "")
        except UnsoundVariation as unsound:
            self.tidy()
            return self.answer(replace(request, skip=request.skip | {unsound.variation}))
        except Failed as failure:
            status, message, printed = failure.status, failure.message, failure.printed
        except InvalidTask as error:
            status, message = Status.INVALID_TASK, str(error)
        except (InfraError, OSError, MemoryError, torch.OutOfMemoryError) as error:
            status, message = Status.INFRA_ERROR, shorten(str(error), 2400)
            if self._machine.device.type == "cuda" and ran_out_of_memory(error):
                message = f"{_GPU_IS_FULL}\n{message}"
        finally:
            if printed:  # it may show the moved weights, which the next candidate must not know
                self._problems.forget_weights(request)
        verdict = VerdictRecord(
            status=status, message=message, printed=printed, rules=request.rules, environment=self._machine.environment
        )
        return Refused(verdict)

    def tidy(self) -> None:
        """Wait for the workers to die, and free their memory. That is slow, so it comes after the answer is sent."""
        self._cleanup.close()
        self._machine.release_memory()
        self._machine.device_lock.leave()

    def _answer_alone_if_need_be(self, request: Request[Any]) -> Any:
        try:
            return self._answer(request)
        except Exception as error:
            if not (isinstance(error, WorkerKilled) or self._machine.may_fit_alone(error)):
                raise
        self.tidy()
        self._machine.device_lock.stay_alone()
        return self._answer(request)

    def _answer(self, request: Request[Any]) -> Any:
        stopwatch = Stopwatch()
        if isinstance(request, Describe) and request.for_export:  # the package's tests and its baselines will compile
            self._machine.preload(Subject("", baseline="compile"))
        self._machine.device_lock.share()
        stopwatch.lap("wait")
        problem = self._problems.get(request, fresh=isinstance(request, Certify))
        is_judged = isinstance(request, Evaluate | Certify | Locate)
        thorough = isinstance(request, Certify)
        hunts = [*problem.listed_trials, *hunting_trials(problem, thorough=thorough)] if is_judged else []
        bench = Bench(self._machine, problem, request.rules, self._cleanup, hunts, request.rival_builds)
        stopwatch.lap("probe")
        if isinstance(request, Describe):
            return self._describe(bench, request)

        assert isinstance(request, CandidateRequest)
        with Candidate.loaded(bench, request) as candidate:
            stopwatch.lap("load")
            if isinstance(request, Certify):
                return certify(candidate, request)
            if isinstance(request, TestPackage):
                return test_package(bench, candidate.exam, request)
            if isinstance(request, Profile):
                return candidate.profile()
            if isinstance(request, Locate):
                return candidate.locate()
            verdict = candidate.evaluate(stopwatch)
        baselines = yardsticks.baselines(bench, finished=candidate.exam)
        stopwatch.lap("baselines")
        additions = {"baselines": baselines, "roofline": yardsticks.roofline(bench), "phases": stopwatch.laps}
        return verdict.model_copy(update=additions)

    def _describe(self, bench: Bench, request: Describe) -> TaskReport:
        problem, facts = bench.problem, bench.problem.facts
        if request.for_export:
            facts = facts.model_copy(update={"call": refined_call(problem)})
        baselines = yardsticks.baselines(bench, insist=True) if request.with_baselines else ()
        return TaskReport(
            environment=self._machine.environment,
            facts=facts,
            for_export=export_facts(problem, request.rules.precision) if request.for_export else None,
            baselines=baselines,
            operators=() if request.for_export else briefing.operators(bench),
            compiled=briefing.compiled(bench) if baselines else (),
            roofline=yardsticks.roofline(bench),
        )
