"""The calls that check a worker's model before it is timed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from warpsmith.judge.exam import Exam
from warpsmith.judge.failures import Failed
from warpsmith.oracle.problem import Trial
from warpsmith.oracle.reference import BREAKS
from warpsmith.records import Status
from warpsmith.worker.commands import POISONS

_LEAST_CALLS = 3
_UNSET_SHARED_MEMORY = "A kernel reads shared memory that it never wrote: it is right only if that starts as zeros."
_UNSET_MEMORY = "It reads memory from torch.empty before writing it: it is right only if that starts as bytes of 0xFF."


class _Fills(NamedTuple):
    """The bytes that free memory and shared memory hold before a call."""

    free: int
    shared: int | None


def _is_why(exam: Exam, trial: Trial, harmless: _Fills, harmful: _Fills) -> bool:
    """Whether the candidate is always right when memory starts as `harmless`, and always wrong with `harmful`."""

    def is_right(fills: _Fills) -> bool:
        try:
            exam.call(trial, scrub=fills.free, shared_fill=fills.shared)
        except Failed:
            return False
        return True

    calls = exam.calls
    depends = all(is_right(harmless) and not is_right(harmful) for _ in range(3))  # once could be a race
    exam.calls = calls
    return depends


def _poisoned_call(exam: Exam, trial: Trial, poison: int, *, hold: bool = False) -> None:
    """If it is wrong, find out whether the poison is why. On the CPU, free memory has one filling throughout."""
    fills = _Fills(poison, poison if exam.problem.device.type == "cuda" and not exam.trusted else None)
    try:
        exam.call(trial, hold=hold, scrub=fills.free, shared_fill=fills.shared)
    except Failed as failure:
        if failure.status is not Status.INCORRECT or fills.shared is None:
            raise
        if _is_why(exam, trial, fills._replace(shared=0), fills):
            raise Failed(Status.INCORRECT, f"{_UNSET_SHARED_MEMORY}\n{failure.message}") from None
        if poison != POISONS[0] and _is_why(exam, trial, fills._replace(free=POISONS[0]), fills):
            raise Failed(Status.INCORRECT, f"{_UNSET_MEMORY}\n{failure.message}") from None
        raise


def check(exam: Exam, passes: int) -> None:
    """Every variation, with free memory poisoned. The first output is held on to during all later calls."""
    problem = exam.problem
    trials = [trial for trial in problem.trials for _ in range(1 if exam.trusted else trial.repeats)] * passes
    while len(trials) < _LEAST_CALLS:
        trials.append(trials[0])
    _poisoned_call(exam, trials[0], POISONS[0], hold=not (exam.trusted or problem.large))
    exam.forget_pace()  # the first call loads and compiles
    for number, trial in enumerate(trials[1:]):
        try:
            _poisoned_call(exam, trial, POISONS[number % 2])
        except Failed as failure:
            if failure.status is Status.INCORRECT and trial is not trials[0]:
                _poisoned_call(exam, trials[0], POISONS[number % 2])  # if this fails, the variation is not the cause
            raise


def check_further(exam: Exam, trials: Sequence[Trial]) -> None:
    """Other sizes, and other ways to call the backward pass. Any failure says which it was."""
    for number, trial in enumerate(trials):
        try:
            _poisoned_call(exam, trial, POISONS[number % 2])
        except Failed as failure:
            if trial.variation.description not in failure.message:
                failure.message = f"With {trial.variation.description}: {failure.message}"
            raise
        except BREAKS as error:
            error.add_note(f"with {trial.variation.description}")
            raise
        exam.trim_memory()


def check_stream(exam: Exam, stream: Literal["default", "side"]) -> None:
    advice = {
        "default": "work on another stream must wait for the current stream, and the current stream for it",
        "side": "all kernels, copies and memsets must go to the current stream",
    }
    trial = exam.timed_trial()
    try:
        for _ in range(2):  # the first may wait for memory or for a module to load, and so hide a race
            exam.call(trial, scrub=POISONS[0], stream=stream)
    except Failed as failure:
        if failure.status is not Status.INCORRECT:
            raise
        exam.call(trial)  # if this fails too, streams are not the cause
        raise Failed(
            Status.REJECTED, f"right only if the whole GPU is idle before and after: {advice[stream]}"
        ) from None
