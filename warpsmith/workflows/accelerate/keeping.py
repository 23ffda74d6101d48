"""Deciding which of the regions' winners stay in the model, and recording why the others do not."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from warpsmith.capturing.regions.recording import first_line
from warpsmith.errors import Error, SetupError
from warpsmith.records.accelerations import ModelTimes, RegionRecord
from warpsmith.report.accelerations import outcome
from warpsmith.workflows import whole_model
from warpsmith.workflows.accelerate.planning import region_task
from warpsmith.workflows.accelerate.state import State
from warpsmith.workflows.accelerate.trials import ModelTrials, is_lost_in_noise

CRASHED = "the process ended while its kernel was being tried in the model"


def _settle(state: State, region: RegionRecord, **changes: object) -> None:
    settled = region.model_copy(update=changes)
    state.save_region(settled)
    state.shop.progress.notice(region_task(region).task, outcome(settled))


@contextlib.contextmanager
def _running(state: State, region: RegionRecord) -> Iterator[None]:
    """Its kernel runs in this process. An error is held against it, and so is the end of the process."""
    state.save_region(region, reason=CRASHED)
    try:
        yield
    except KeyboardInterrupt:
        state.save_region(region)
        raise
    except torch.AcceleratorError as error:
        message = f"{region.name} broke the GPU's context ({first_line(error)}); --resume goes on without it"
        raise SetupError(message) from None
    except Exception as error:
        _settle(state, region, reason=str(error) if isinstance(error, Error) else first_line(error))


def _passes_audit(state: State, region: RegionRecord) -> bool:
    if (mark := state.staging.audit_mark(region)).exists():
        return True
    program = state.program  # a failure to load it is not the kernel's
    state.doing(f"checking {region.name} on the real inputs")
    with _running(state, region):
        installed = state.staging.load(region)
        whole_model.audit(program, installed, region_task(region), whole_model.tolerance_of([installed]))
        state.save_region(region)
        mark.touch()
    return mark.exists()


def _attempt(state: State, trials: ModelTrials, regions: Sequence[RegionRecord]) -> ModelTimes:
    """They are kept if the model gains."""
    state.doing(f"checking and timing the model with {', '.join(region.name for region in regions)}")
    times = trials.attempt(state.kernels([*state.record.kept, *regions]))
    if whole_model.is_gain(times):
        for region in regions:
            _settle(state, region, kept=True, after_us=None, speedup=times.speedup, together=len(regions))
    return times


def _gain_together(state: State, trials: ModelTrials, regions: Sequence[RegionRecord]) -> bool:
    try:
        return whole_model.is_gain(_attempt(state, trials, regions))
    except Error:  # their own trials will show whose it is
        return False


def keep_gains(state: State, regions: Sequence[RegionRecord]) -> None:
    """The most room comes first. If noise hides one's gain it will hide each later one's, but maybe not their sum."""
    if not (left := [region for region in regions if _passes_audit(state, region)]):
        return
    state.doing("compiling the model to compare with")
    with whole_model.cleared(state.program.device, 2 + 2 * len(left)):
        trials = ModelTrials(state.program, state.kernels(state.record.kept))
        while left:
            region, *left = left
            with _running(state, region):
                if whole_model.is_gain(times := _attempt(state, trials, [region])):
                    continue
                if left and is_lost_in_noise(times) and _gain_together(state, trials, [region, *left]):
                    return
                reason = f"the whole model is no faster with it: {times.speedup:.2f}x"
                _settle(state, region, reason=reason, speedup=times.speedup)
