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


def _names(regions: Sequence[RegionRecord]) -> str:
    return ", ".join(region.name for region in regions)


def _settle(state: State, region: RegionRecord, **changes: object) -> None:
    settled = region.model_copy(update=changes)
    state.save_region(settled)
    state.shop.progress.notice(region_task(region).task, outcome(settled))


@contextlib.contextmanager
def _running(state: State, regions: Sequence[RegionRecord]) -> Iterator[None]:
    """Their kernels run in this process. An error is held against them, and so is the end of the process."""
    for region in regions:
        state.save_region(region, reason=CRASHED)
    try:
        yield
    except KeyboardInterrupt:
        for region in regions:
            state.save_region(region)
        raise
    except torch.AcceleratorError as error:
        message = f"{_names(regions)} broke the GPU's context ({first_line(error)}); --resume goes on without that"
        raise SetupError(message) from None
    except Exception as error:
        for region in regions:
            _settle(state, region, reason=str(error) if isinstance(error, Error) else first_line(error))


def _passes_audit(state: State, region: RegionRecord) -> bool:
    if (mark := state.staging.audit_mark(region)).exists():
        return True
    program = state.program  # a failure to load it is not the kernel's
    state.doing(f"checking {region.name} on the real inputs")
    with _running(state, [region]):
        installed = state.staging.load(region)
        whole_model.audit(program, installed, region_task(region), whole_model.tolerance_of([installed]))
        state.save_region(region)
        mark.touch()
    return mark.exists()


def _attempt(state: State, trials: ModelTrials, regions: Sequence[RegionRecord]) -> ModelTimes | None:
    """They are kept if the model gains, and else stay open. If the model fails with them, the result is None."""
    state.doing(f"checking and timing the model with {_names(regions)}")
    with _running(state, regions):
        times = trials.attempt(state.kernels([*state.record.kept, *regions]))
        for region in regions:
            if whole_model.is_gain(times):
                _settle(state, region, kept=True, after_us=None, speedup=times.speedup, together=len(regions))
            else:
                state.save_region(region)
        return times
    return None


def _drop(state: State, region: RegionRecord, speedup: float) -> None:
    _settle(state, region, reason=f"the whole model is no faster with it: {speedup:.2f}x", speedup=speedup)


def keep_gains(state: State, regions: Sequence[RegionRecord]) -> None:
    """Each is tried alone. Those whose gains the noise may have hidden are then tried together."""
    left = [region for region in regions if _passes_audit(state, region)]
    unsure: list[tuple[RegionRecord, float]] = []
    while left or len(unsure) > 1:
        state.doing("compiling the model to compare with")
        with whole_model.cleared(state.program.device, 3 + len(left)):
            trials = ModelTrials(state.program, state.kernels(state.record.kept))
            while left:
                region, *left = left
                if not (times := _attempt(state, trials, [region])):
                    break  # it may have spoilt the CUDA graphs' pool, which all versions share, so start anew
                if whole_model.is_gain(times):
                    continue
                if is_lost_in_noise(times):
                    unsure.append((region, times.speedup))
                else:
                    _drop(state, region, times.speedup)
            else:
                if len(unsure) > 1:
                    _attempt(state, trials, [region for region, _ in unsure])
                break
    for region, speedup in unsure:
        if all(region.name != kept.name for kept in state.record.kept):
            _drop(state, region, speedup)
