"""The steps of `accelerate`, in waves.

Each wave profiles the model with the kernels kept so far, runs the loop on the regions that then have the most room,
and tries each winner in the model. All that is known is stored after every step, so resuming is running it again.
"""

from collections.abc import Sequence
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
from warpsmith.report.accelerations import as_json
from warpsmith.workflows import whole_model
from warpsmith.workflows.accelerate.order import Order, compiled_settings, free_settings
from warpsmith.workflows.accelerate.planning import first_record, region_task, with_next_tasks, with_times_after
from warpsmith.workflows.accelerate.staging import Staging
from warpsmith.workflows.run import HOW_TO_RESUME, run
from warpsmith.workflows.settings import Asking
from warpsmith.workflows.whole_model import tolerance_of
from warpsmith.workflows.workshop import Workshop, side_by_side

# With fewer kernels to launch, CUDA graphs may stop paying. So they are used for trials only if they are clearly ahead.
_CLEARLY = 1.03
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
        """One that had ended is tried again, since it may have more turns now. So is a region whose package is gone."""
        for region in record.regions:
            is_lost = region.kept and not self._staging.holds(region)
            if region.task and (is_lost or (record.times and region.reason != _CRASHED)):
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

    @cached_property
    def _trial_setting(self) -> str:
        names = compiled_settings(self._program.device)
        if len(names) == 1 or self.record.inductor_failure:
            return "compile"
        self._doing("timing PyTorch's own settings")
        times = whole_model.compare(self._program, names, only_to_choose=True).latency_us
        with_graphs, without = (times.get(name, torch.inf) for name in ("compile-graph", "compile"))
        return "compile-graph" if _CLEARLY * with_graphs < without else "compile"

    def _try(self, region: RegionRecord) -> ModelTimes:
        """Against the model with the kernels kept so far. Raises Error if it is wrong there, or is not reached."""
        setting, kept = self._trial_setting, self.record.kept
        old, new = self._kernels(kept), self._kernels([*kept, region])
        self._doing(f"checking {region.name} on the real inputs")
        whole_model.audit(self._program, new.regions[-1], region_task(region), tolerance_of(new.regions[-1:]))
        self._doing(f"checking and timing the model with {region.name}")
        return whole_model.compare(
            self._program, [setting], new.compile, tolerance_of(new.regions), old=old.compile, only_to_choose=True
        )

    def _settle(self, region: RegionRecord) -> None:
        self._doing(f"trying {region.name}")  # this loads the model, whose failure to load is not the kernel's
        # A kernel runs in this process here. If it ends it, resuming must not try it again.
        self._save(self.record.with_region(region, reason=_CRASHED))
        try:
            times = self._try(region)
        except KeyboardInterrupt:
            self._save(self.record.with_region(region))
            raise
        except torch.AcceleratorError as error:
            message = f"{region.name} broke the GPU's context ({first_line(error)}); --resume goes on without it"
            raise SetupError(message) from None
        except Exception as error:
            changes: dict[str, object] = {"reason": str(error) if isinstance(error, Error) else first_line(error)}
        else:
            kept = whole_model.is_gain(times)
            reason = None if kept else f"the whole model is no faster with it: {times.speedup:.2f}x"
            changes = {"kept": kept, "after_us": None, "reason": reason, "speedup": times.speedup}
        self._save(self.record.with_region(region, **changes))
        self._shop.progress.notice(
            region_task(region).task, str(changes["reason"] or f"kept: {changes['speedup']:.2f}x")
        )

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
            if not region.reason:
                self._settle(region)
            elif result and self._has_news_of_failure(region, result):
                continue  # the region stays open, so the next wave resumes its run
            else:
                self._save(self.record.with_region(region))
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
