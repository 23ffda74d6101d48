"""The slow checks, for a kernel that is about to be named the winner or shipped."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from warpsmith.host import cancellation
from warpsmith.judge import instruments, yardsticks
from warpsmith.judge.bench import CERTIFY, Bench
from warpsmith.judge.candidate import Candidate
from warpsmith.judge.checks import check_stream
from warpsmith.judge.requests import SANITIZERS, Certify, PartCertificate, ToSanitize
from warpsmith.oracle.points import awkward_points
from warpsmith.records import MAX_AUTOTUNE, Certificate, Check
from warpsmith.worker.commands import POISONS, Calls
from warpsmith.worker.kernel_names import kernel_names

_MOST_FORMS, _COVER_SECONDS = 256, 10.0
# The sanitizer picks kernels by a part of their name, and those of CUTLASS's run to thousands of characters.
_NAME_CHARACTERS = 200


def _side_stream(candidate: Candidate) -> Check:
    name, problem = "non-default stream", candidate.bench.problem
    if problem.device.type != "cuda":
        return Check(name=name, result="not run", detail="it needs a GPU")
    if 4 * (problem.input_bytes + problem.output_bytes) > candidate.bench.machine.memory:
        return Check(name=name, result="not run", detail="there is no memory for a second copy of the inputs")
    check_stream(candidate.exam, "side")
    return Check(name=name, result="passed")


def _declared_kernels(candidate: Candidate) -> list[str]:
    """Those that are known without a profile, whichever sizes they serve. A stock build does not list its own."""
    extensions = [built.extension for built in candidate.subject.builds.values() if built.extension]
    compiled = {kernel[:_NAME_CHARACTERS] for extension in extensions for kernel in extension.kernels}
    return sorted(compiled | kernel_names(candidate.source).in_python)


def _to_sanitize(candidate: Candidate, kernels: Sequence[str]) -> ToSanitize:
    call = candidate.bench.problem.facts.call
    points = (call.point, *awkward_points(call.axes)) if candidate.bench.hunts else ()
    return ToSanitize(Calls(candidate.subject, points), tuple(kernels), candidate.exam.has_seen("graph"))


def _sanitize(bench: Bench, jobs: Sequence[ToSanitize]) -> list[Check]:
    """Workloads share a process if they agree in all that is set for a process.

    That is the allocator, the extensions, and whether the tool watches named kernels or, for want of names, every one.
    """
    groups = defaultdict(list)
    for job in jobs:
        groups[job.has_graph, frozenset(job.calls.subject.builds), bool(job.kernels)].append(job)
    with cancellation.thread_pool(1 if bench.problem.large else len(SANITIZERS)) as threads:
        runs = [
            threads.submit(instruments.sanitize, bench.machine, tool, group)
            for group in groups.values()
            for tool in SANITIZERS
        ]
        return [run.result() for run in runs]


def _cover_random_sizes(candidate: Candidate) -> tuple[Any, ...]:
    """A package admits only the sizes that were judged, so judge each that `get_inputs` is likely to draw."""
    exam, problem = candidate.exam, candidate.bench.problem
    if problem.facts.call.axes and not problem.facts.call.inputs_vary_at_random:
        return ()

    def without_floats(signature: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(part for part in signature if not isinstance(part, float))

    judged, misses, deadline = {*map(without_floats, exam.signatures)}, 0, time.monotonic() + _COVER_SECONDS
    while (
        not problem.large
        and misses < 6 * (len(judged) + 1)
        and len(judged) < _MOST_FORMS
        and time.monotonic() < deadline
    ):
        inputs = problem.draw(problem.trials[0].variation)
        form = without_floats(exam.signature_of(inputs))
        misses = misses + 1 if form in judged else 0
        if not misses:
            judged.add(form)
            exam.call(problem.trials[0], inputs=inputs, scrub=POISONS[0])
    return tuple(exam.signatures)


def _baseline_names(bench: Bench, retime: bool) -> tuple[list[str], list[str]]:
    """Those to time in turn with the candidate, and those whose cached times will do."""
    names = bench.baseline_names()
    if not retime:
        return [], names
    if "compile" not in names or MAX_AUTOTUNE in names:
        return names, []
    if bench.problem.large or yardsticks.was_tried(bench, MAX_AUTOTUNE):
        return names, [MAX_AUTOTUNE]
    return [*names, MAX_AUTOTUNE], []


def certify(candidate: Candidate, request: Certify) -> PartCertificate:
    bench, exam = candidate.bench, candidate.exam
    candidate.check(CERTIFY)
    signatures = _cover_random_sizes(candidate)
    exam.session.pause()  # other judges may time while the baselines compile

    (names, cached_names), declared = _baseline_names(bench, request.retime), _declared_kernels(candidate)
    # The last workload runs the sanitizers for all. A large one runs them now, while it has the device to itself.
    is_due = request.is_last or bench.problem.large
    # Where memory allows, the sanitizers run while the baselines compile. They cannot be paused for another judge.
    with cancellation.thread_pool(1) as threads:
        jobs = (*request.pending, _to_sanitize(candidate, declared))
        early = threads.submit(_sanitize, bench, jobs) if is_due and declared and not bench.problem.large else None
        baseline_exams = bench.start_baselines(names, may_pause=lambda: early is None or early.done())
    timings = bench.time({"": exam, **baseline_exams}, CERTIFY, candidate.source)
    for baseline in baseline_exams.values():
        baseline.session.close()

    built = Check(name=f"{'packaged' if request.is_packaged else 'stock'} build, in a new process", result="passed")
    checks = [built, _side_stream(candidate)]
    verdict, baselines = candidate.conclude(timings[""]), bench.baselines(names, timings)
    if MAX_AUTOTUNE in names and MAX_AUTOTUNE not in bench.rules.baselines:
        yardsticks.keep(bench, baselines[-1])
    if cached_names:
        baselines += yardsticks.baselines(bench, finished=exam, names=cached_names)
        bench.machine.device_lock.share()
    assert verdict.evidence
    evidence = verdict.evidence.model_copy(update={"signatures": signatures})
    additions = {"evidence": evidence, "baselines": baselines, "roofline": yardsticks.roofline(bench)}

    bench.close()  # the sanitizers start processes of their own, which need the memory
    seen = exam.own_kernels(candidate.source)  # a declared name is a mangled one, or part of a generated one
    unlisted = [name for name in seen if not any(name in known or known in name for known in declared)]
    jobs = (*request.pending, _to_sanitize(candidate, [*declared, *unlisted]))
    sanitized = early.result() if early and not unlisted else []
    failed = [check for check in sanitized if check.result == "failed"]
    # A run that did not reach its end may only have lacked memory, or a CUDA graph's allocator. A finding stands.
    is_in_doubt = bool(failed) and all(check.detail.startswith(instruments.CUT_SHORT) for check in failed)
    if is_due and (not sanitized or is_in_doubt):
        sanitized = _sanitize(bench, jobs)
    verdict = verdict.model_copy(update=additions)
    certificate = Certificate(source=candidate.source, verdict=verdict, checks=(*checks, *sanitized))
    return PartCertificate(certificate, pending=() if is_due else jobs)
