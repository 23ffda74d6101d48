"""The steps of `accelerate`, in waves.

Each wave profiles the model with the kernels kept so far, runs the loop on the regions that then have the most room,
and tries each winner in the model. All that is known is stored after every step, so resuming is running it again.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import torch

from warpsmith.capturing.regions.finding import Breakdown, find
from warpsmith.capturing.regions.program import Program
from warpsmith.capturing.regions.recording import first_line
from warpsmith.errors import Error, SetupError
from warpsmith.export.folder import write_files
from warpsmith.export.model.package import model_files, module_for
from warpsmith.export.model.shipped._backend import Kernels
from warpsmith.llm.model import Model
from warpsmith.records import Task
from warpsmith.records.accelerations import Acceleration, ModelTimes, RegionRecord
from warpsmith.records.summary import RunResult
from warpsmith.report.accelerations import as_json, outcome
from warpsmith.workflows import whole_model
from warpsmith.workflows.accelerate.order import Order, compiled_settings, free_settings
from warpsmith.workflows.accelerate.planning import first_record, region_task, with_next_tasks, with_times_after
from warpsmith.workflows.accelerate.staging import Staging
from warpsmith.workflows.accelerate.trials import Trials, is_lost_in_noise
from warpsmith.workflows.run import HOW_TO_RESUME, run
from warpsmith.workflows.settings import Asking
from warpsmith.workflows.whole_model import tolerance_of
from warpsmith.workflows.workshop import Workshop, side_by_side

_CRASHED = "the process ended while its kernel was being tried in the model"


class Accelerator:
    def __init__(
        self, order: Order, shop: Workshop, model: Model | None, asking: Asking, program: Program | None
    ) -> None:
        assert order.output
        self._order, self._shop, self._model, self._loaded = order, shop, model, program
        self._asking = replace(asking, certify=False)  # exporting certifies each winner as it will ship
        self._output, self._staging = order.output, Staging(shop, order.output)
        self._failed_certificates: dict[str, int] = {}  # by region, as last counted

    @cached_property
    def _program(self) -> Program:
        return self._loaded or self._order.load()

    def _doing(self, text: str | None) -> None:
        self._shop.progress.doing(Task(name=self._program.name, source=""), text)

    def _save(self, record: Acceleration) -> None:
        self.record = record
        self._shop.store.save_acceleration(record)

    def _kernels(self, regions: Sequence[RegionRecord]) -> Kernels:
        may_fail = self.record.inductor_failure is not None
        return Kernels(self.record.name, [self._staging.load(x) for x in regions], inductor_may_fail=may_fail)

    def start(self) -> None:
        self._doing("compiling and profiling the model")
        profile = find(self._program)
        whole_model.require_results(self._program)
        for remark in profile.remarks:
            self._shop.progress.notice(None, remark)
        self._plan(first_record(self._order, self._program, profile), profile)

    def resume(self, record: Acceleration) -> None:
        """There may be more turns now, so a region with no kernel is opened again, and every one if it had ended.

        So is a region whose package is gone.
        """
        for region in record.regions:
            is_lost = region.kept and not self._staging.holds(region)
            has_none = self._order.resume and region.attempt_id is None
            if region.task and (is_lost or has_none or (record.times and region.reason != _CRASHED)):
                record = record.with_region(region, kept=False, reason=None, speedup=None, after_us=None)
        self.record = record.model_copy(update={"times": None, "path": None, "module": None})

    def _profile_again(self) -> None:
        self._doing("profiling the model with its kernels")
        profile = find(self._program, self._kernels(self.record.kept).rewrite)
        self._plan(with_times_after(self.record, profile), profile)

    def _plan(self, record: Acceleration, profile: Breakdown) -> None:
        self._doing("writing tasks")
        self._save(with_next_tasks(record, profile, self._order.regions))
        self._doing(None)

    def _settle(self, region: RegionRecord, **changes: object) -> None:
        settled = region.model_copy(update=changes)
        self._save(self.record.with_region(settled))
        self._shop.progress.notice(region_task(region).task, outcome(settled))

    @contextlib.contextmanager
    def _running(self, region: RegionRecord) -> Iterator[None]:
        """Its kernel runs in this process. An error is held against it, and so is the end of the process."""
        self._save(self.record.with_region(region, reason=_CRASHED))
        try:
            yield
        except KeyboardInterrupt:
            self._save(self.record.with_region(region))
            raise
        except torch.AcceleratorError as error:
            message = f"{region.name} broke the GPU's context ({first_line(error)}); --resume goes on without it"
            raise SetupError(message) from None
        except Exception as error:
            self._settle(region, reason=str(error) if isinstance(error, Error) else first_line(error))

    def _passes_audit(self, region: RegionRecord) -> bool:
        if (mark := self._staging.audit_mark(region)).exists():
            return True
        # This loads the model, whose failure to load is not the kernel's.
        self._doing(f"checking {region.name} on the real inputs")
        with self._running(region):
            installed = self._staging.load(region)
            whole_model.audit(self._program, installed, region_task(region), tolerance_of([installed]))
            self._save(self.record.with_region(region))
            mark.touch()
        return mark.exists()

    def _attempt(self, trials: Trials, regions: Sequence[RegionRecord]) -> ModelTimes:
        """They are kept if the model gains."""
        self._doing(f"checking and timing the model with {', '.join(region.name for region in regions)}")
        times = trials.attempt(self._kernels([*self.record.kept, *regions]))
        for region in regions if whole_model.is_gain(times) else ():
            self._settle(region, kept=True, reason=None, after_us=None, speedup=times.speedup, together=len(regions))
        return times

    def _gain_together(self, trials: Trials, regions: Sequence[RegionRecord]) -> bool:
        try:
            return whole_model.is_gain(self._attempt(trials, regions))
        except Error:  # their own trials will show whose it is
            return False

    def _try(self, regions: Sequence[RegionRecord]) -> None:
        """The most room comes first. If one's gain is lost in the noise, so will the rest's be, but not their sum."""
        if not (left := list(filter(self._passes_audit, regions))):
            return
        self._doing("compiling the model to compare with")
        with whole_model.cleared(self._program.device, 2 + 2 * len(left)):
            trials = Trials(self._program, self._kernels(self.record.kept))
            while left:
                region, *left = left
                with self._running(region):
                    if whole_model.is_gain(times := self._attempt(trials, [region])):
                        continue
                    if left and is_lost_in_noise(times) and self._gain_together(trials, [region, *left]):
                        return
                    reason = f"the whole model is no faster with it: {times.speedup:.2f}x"
                    self._settle(region, reason=reason, speedup=times.speedup)

    def _has_news_of_failure(self, region: RegionRecord, result: RunResult) -> bool:
        """Whether a kernel has failed certification since the region's run was last given the chance to repair one."""
        failed = sum(summary["certified"] is False for summary in self._shop.store.summaries(run_id=result.run.id))
        if failed == self._failed_certificates.get(region.name, 0):
            return False
        self._failed_certificates[region.name] = failed
        return True

    def _wave(self, regions: Sequence[RegionRecord]) -> tuple[Path, ...]:
        """Returns the request files whose results are awaited, if any."""
        tasks = [region_task(region).task for region in regions]
        torch.cuda.empty_cache()  # for the judge
        is_repair = any(region.name in self._failed_certificates for region in regions)
        model, resume = self._model, self._order.resume or is_repair
        turns = {x.hash: self.record.turns_for(y, self._asking.turns) for x, y in zip(tasks, regions, strict=True)}
        results = list(run(self._shop, tasks, model, self._asking, resume=resume, turns=turns)) if model else []
        if waiting := [result for result in results if result.waiting]:
            return waiting[0].requests
        for result in results:
            if result.error and not result.stop_reason.startswith("invalid_task"):
                raise SetupError(f"{result.run.task.name}: {result.stop_reason}\n{HOW_TO_RESUME}")
        pairs = list(zip_longest(regions, results))
        staged = list(side_by_side(lambda pair: self._staging.add(*pair), pairs, self._shop.sandbox.width))
        for region, result in zip_longest(staged, results):
            # One with a new failure stays open, so the next wave resumes its run.
            if region.reason and not (result and self._has_news_of_failure(region, result)):
                self._save(self.record.with_region(region))
        self._try([region for region in staged if not region.reason])
        return ()

    def _package(self, times: ModelTimes) -> None:
        kept = self.record.kept
        found = {"times": times, "path": str(self._output.resolve()), "module": module_for(self.record.name)}
        record = self.record.model_copy(update=found)
        exports = {region.name: self._staging.folder_of(region) for region in kept}
        files = model_files(record, exports, as_json(record), tolerance_of(self._kernels(kept).regions))
        write_files(self._output, files)
        self._save(record)

    def _finish(self) -> None:
        program, kernels = self._program, self._kernels(self.record.kept)
        settings = free_settings(self._shop.settings, program.device)
        self._doing("timing the model against PyTorch's own settings")
        new = kernels.compile if kernels.regions else None
        own_settings = compiled_settings(program.device)
        times = whole_model.compare(program, settings, new, tolerance_of(kernels.regions), new_settings=own_settings)
        self._doing(None)
        if whole_model.is_gain(times):
            self._package(times)
        else:
            record = self.record
            for region in record.kept:
                reason = f"with all the kernels the model is {times.speedup:.2f}x of {times.baseline}"
                record = record.with_region(region, kept=False, reason=reason)
            free = ModelTimes(latency_us=times.latency_us, peak_bytes=times.peak_bytes, failures=times.failures)
            self._save(record.model_copy(update={"times": free}))
        self._staging.clear()

    def go_on(self) -> tuple[Path, ...]:
        while True:
            if regions := [region for region in self.record.regions if region.is_open]:
                if awaited := self._wave(regions):
                    return awaited
            elif any(region.after_us is None for region in self.record.kept):
                self._profile_again()
            else:
                self._finish()
                return ()
