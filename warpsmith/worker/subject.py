"""Entering confinement, and turning a subject into something to call."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from warpsmith.compiler.spec import Spec
from warpsmith.host.jail import confine_to
from warpsmith.host.renames import copy_where_moves_are_refused
from warpsmith.tasks import loading
from warpsmith.tasks.axes import Point
from warpsmith.tasks.gradients import Differentiated
from warpsmith.tasks.names import leans_on_task
from warpsmith.tasks.weights import WeightMatch, load_weights
from warpsmith.worker import baselines
from warpsmith.worker.commands import Place, Subject
from warpsmith.worker.extensions import Extensions, intercept
from warpsmith.worker.harness import Harness
from warpsmith.worker.languages import InPhase, languages_on


def enter(place: Place) -> torch.device:
    confine_to(place.folder, place.device, place.readable, place.memory)
    copy_where_moves_are_refused()
    torch.set_grad_enabled(False)
    if place.device == "cuda":
        torch.cuda.init()
        if place.gpu_fraction < 1:
            torch.cuda.set_per_process_memory_fraction(place.gpu_fraction)
    return torch.device(place.device)


class Loaded:
    def __init__(self, subject: Subject, place: Place, harness: Harness, announce: Callable[[Spec], None]) -> None:
        self.path = place.folder / ("task.py" if subject.baseline else "candidate.py")
        self.languages = languages_on(place.device)
        self.extensions = Extensions(harness, place.entries, subject.builds, announce, self.languages)
        self._device = torch.device(place.device)
        self.load_task(subject)

    def load_task(self, subject: Subject) -> None:
        """After `run_source`, this turns the same candidate to another workload."""
        self._subject = subject
        try:
            self.task = loading.execute(subject.task, self.path.with_name("task.py"), self._device)
            self._args = loading.init_args(self.task, self._device)
        except (OSError, ImportError) as error:
            advice = "name what it reads by an absolute path, and its folder with --allow-read"
            raise RuntimeError(f"the task does not load under confinement ({error}); {advice}") from None

    def run_source(self, in_phase: InPhase) -> None:
        subject, device = self._subject, self._device
        if subject.baseline:
            self._class = self.task.Model
            return
        intercept(self.extensions.answer)
        for language in self.languages:
            language.prepare(subject.source, self.extensions.harness, in_phase)
        self.path.write_text(subject.source)
        base = self.task if leans_on_task(subject.source, subject.task) else None
        self._class = loading.execute(subject.source, self.path, device, base).ModelNew

    def build(self, weights: Mapping[str, Any] | None) -> tuple[Callable[..., Any], WeightMatch]:
        """The model to call, and where the weights went in it."""
        subject, device = self._subject, self._device
        model = loading.construct(self._class, self._args, device, on_device=subject.construct_on_device)
        model.train(subject.backward is not None)
        match = load_weights(model, weights) if weights else WeightMatch({}, [], [])
        if subject.baseline:
            return baselines.wrap(subject.baseline, model, device, subject.precision, subject.backward), match
        return Differentiated(model, subject.backward, match.places) if subject.backward else model, match

    def rehearse(self) -> None:
        """Compile on a model that is thrown away, so that baselines compile side by side and keep their state."""
        function, _ = self.build(None)
        self.call(function)

    def call(self, function: Callable[..., Any], point: Point | None = None) -> None:
        """On inputs that are drawn here, and that nobody checks."""
        args = loading.draw_inputs(self.task, self._device, point)
        function(*([args] if self._subject.backward else args))

    def disable(self) -> None:
        self.extensions.harness.disable_driver_launches()
        for language in self.languages:
            language.disable(self.extensions)
