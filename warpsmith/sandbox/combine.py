"""One result from those of a task's workloads. Its timings are geometric means, and it keeps the parts."""

from collections.abc import Callable, Mapping, Sequence
from statistics import geometric_mean
from typing import get_args

from warpsmith.records import (
    BEST_OF_EACH,
    Baseline,
    Certificate,
    Clock,
    Interval,
    TaskReport,
    Timing,
    VerdictRecord,
    timed,
)


def _mean(intervals: Sequence[Interval]) -> Interval:
    def mean(field: str) -> float:
        values = [getattr(interval, field) for interval in intervals]
        return geometric_mean(values) if all(values) else 0.0

    return Interval(median=mean("median"), low=mean("low"), high=mean("high"))


def _timing(intervals_on: Callable[[Clock], Sequence[Interval]]) -> Timing:
    latency, device, in_model = intervals_on("latency"), intervals_on("device"), intervals_on("in-model")
    return Timing(latency=_mean(latency), device=_mean(device), in_model=_mean(in_model))


def _mean_timing(timings: Sequence[Timing]) -> Timing:
    peaks = [timing.peak_bytes for timing in timings if timing.peak_bytes is not None]
    mean = _timing(lambda clock: [timing.on(clock) for timing in timings])
    return mean.model_copy(update={"peak_bytes": max(peaks, default=None)})


def _baselines(parts: Sequence[Mapping[str, Timing]]) -> tuple[Baseline, ...]:
    """Those that pass on every workload. A user may choose anew for each, so that choice is a baseline too."""
    common = {
        name: _mean_timing([part[name] for part in parts]) for name in parts[0] if all(name in part for part in parts)
    }
    if all(parts):
        best = _timing(
            lambda clock: [min((x.on(clock) for x in part.values()), key=lambda x: x.median) for part in parts]
        )
        if not all(any(x.on(clock) == best.on(clock) for x in common.values()) for clock in get_args(Clock)):
            common[BEST_OF_EACH] = best
    return tuple(Baseline(name=name, timing=timing) for name, timing in common.items())


def _failed(name: str, verdict: VerdictRecord) -> VerdictRecord:
    """A failure before the candidate has reached a judge is no workload's in particular."""
    prefix = f"workload {name}: " if verdict.environment else ""
    return verdict.model_copy(update={"message": prefix + verdict.message})


def reports(parts: Mapping[str, TaskReport]) -> TaskReport:
    for name, part in parts.items():
        if not name:
            return part
        if part.refusal:
            return part.model_copy(update={"refusal": _failed(name, part.refusal)})
    return TaskReport(environment=part.environment, workloads=dict(parts))


def verdicts(parts: Mapping[str, VerdictRecord], seconds: float) -> VerdictRecord:
    if "" in parts:
        return parts[""]
    each = list(parts.values())
    totals = {"build": each[0].build, "seconds": round(seconds, 3)}
    for name, verdict in parts.items():
        if not verdict.timing:
            return _failed(name, verdict).model_copy(update=totals)
    return VerdictRecord(
        status=verdict.status,
        rules=verdict.rules,
        environment=verdict.environment,
        timing=_mean_timing([verdict.timing for verdict in each if verdict.timing]),
        baselines=_baselines([timed(verdict.baselines) for verdict in each]),
        notes=tuple(dict.fromkeys(note for verdict in each for note in verdict.notes)),
        own_kernels=each[0].own_kernels and tuple(dict.fromkeys(x for part in each for x in part.own_kernels or ())),
        workloads=dict(parts),
    ).model_copy(update=totals)


def certificates(parts: Mapping[str, Certificate], seconds: float) -> Certificate:
    """A check is listed once, with its worst result."""
    if "" in parts:
        return parts[""]
    order = ("passed", "not run", "failed")
    checks = [check for part in parts.values() for check in part.checks]
    worst = {check.name: check for check in [*checks, *sorted(checks, key=lambda check: order.index(check.result))]}
    return Certificate(
        source=next(iter(parts.values())).source,
        verdict=verdicts({name: part.verdict for name, part in parts.items()}, seconds),
        checks=tuple(worst.values()),
    )
