"""Probing a task: can it tell a right kernel from a wrong one, and on which inputs?"""

import contextlib
import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith.records import Facts, Precision, Task, Value
from warpsmith.sandbox.judge import precision as truth_finding
from warpsmith.sandbox.judge.compare import (
    FEW,
    MULTIPLE,
    UNSTABLE_SHARE,
    Calibration,
    calibrate,
    floor_of,
    is_far_off,
    scale_of,
)
from warpsmith.sandbox.judge.problem import Expected, Problem, Trial, as_tensor, compare_piece, draw
from warpsmith.sandbox.judge.reference import Inputs, InvalidTask, Outputs, Piece, Reference
from warpsmith.sandbox.judge.roofline import Operations
from warpsmith.sandbox.judge.variations import Variation, free_leaves, is_symmetric, move_weights, secret_seed
from warpsmith.sandbox.runtime import flat, padded_bytes
from warpsmith.tasks import loading
from warpsmith.tasks.resolve import defect

TASK_FILE = Path("<task>")
LARGE_BYTES = 1 << 30
_HEAVY_WEIGHTS = 1 << 22


def total_bytes(values: Any) -> int:
    return sum(padded_bytes(value) for value in values if isinstance(value, torch.Tensor))


def _describe(name: str, value: Any) -> Value:
    if not isinstance(value, torch.Tensor):
        return Value(name=name, text=repr(value)[:200])
    return Value(name=name, dtype=str(value.dtype).removeprefix("torch."), shape=value.shape, stride=value.stride())


def _input_names(model: torch.nn.Module, inputs: Inputs) -> list[str]:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    given = [name for name, part in inspect.signature(model.forward).parameters.items() if part.kind in kinds]
    args = pytree.tree_unflatten(inputs.leaves, inputs.structure)
    names = [*given, *(f"args[{index}]" for index in range(len(given), len(args)))]
    paths = [[path for path, _ in pytree.tree_leaves_with_path(arg)] for arg in args]
    return [name + pytree.keystr(path) for name, own in zip(names, paths, strict=False) for path in own]


def _attributes(model: torch.nn.Module) -> Iterator[Any]:
    for module in model.modules():
        yield from pytree.tree_leaves([value for name, value in vars(module).items() if name != "_modules"])


def _state(model: torch.nn.Module) -> list[Any]:
    """A summary that changes whenever anything in the model does."""
    values = list(_attributes(model))
    sums = [
        flat(x).contiguous().view(torch.uint8).sum(dtype=torch.int32) for x in values if isinstance(x, torch.Tensor)
    ]
    versions = [value._version for value in values if isinstance(value, torch.Tensor)]
    return [*map(int, sums), *versions, *(value for value in values if isinstance(value, int | float | str))]


def _not_finite(piece: Piece) -> float:
    """The share of the reference's outputs that is NaN or infinite."""
    tensors = [x for x in map(as_tensor, piece.default.values()) if x is not None and x.numel() and x.itemsize > 1]
    bad = [0 if bool(x.sum().isfinite()) else int((~x.isfinite()).count_nonzero()) for x in tensors]
    return sum(bad) / max(1, sum(x.numel() for x in tensors))


def _calibrations(piece: Piece) -> dict[str, Calibration]:
    found = {}
    for name, truth in piece.truth.items():
        own, exact = as_tensor(piece.default[name]), as_tensor(truth, exact=True)
        if own is not None and exact is not None and own.shape == exact.shape:
            found[name] = calibrate(own, exact)
    return found


def _is_stable(calibrations: dict[str, Calibration]) -> bool:
    return all(found.unstable <= UNSTABLE_SHARE for found in calibrations.values())


class Probe:
    """`stage` hears which variation is being tried, since one may trip an assertion that kills this process."""

    _reference: Reference

    def __init__(
        self,
        task: Task,
        device: torch.device,
        precision: Precision,
        memory: int,
        skip: Collection[str],
        stage: Callable[[str], None],
        on_large: Callable[[], None],
    ) -> None:
        self._task, self._device, self._precision, self._memory = task, device, precision, memory
        self._skip, self._stage, self._on_large = skip, stage, on_large
        self._plain = Variation("plain", "inputs from get_inputs()")
        self._large = False
        self._operations = Operations()

    def run(self) -> Problem:
        if problem := defect(self._task.source):
            raise InvalidTask(problem)
        self._module = loading.execute(self._task.source, TASK_FILE, self._device)
        model, on_device = self._construct()
        self._observe(model)
        inputs = self._draw(self._plain)
        self._reference = truth_finding.choose(self._reference, inputs, self._sizes[1], self._random, self._memory)
        del inputs
        self._refuse_noise()
        trials = self._trials(self._move_weights())
        reference, slack = self._reference, 4 if self._varies else 1
        weights = reference.model.state_dict()
        floors = [floor_of(form.dtype, self._precision) for form in self._expected.values() if form.dtype]
        facts = Facts(
            inputs=self._inputs,
            outputs=self._outputs,
            weights=tuple(_describe(name, value) for name, value in weights.items()),
            changed_inputs=tuple(self._names[index] for index in reference.changed),
            stateful=reference.stateful,
            truth=truth_finding.describe(reference),
            variations=tuple(trial.variation.description for trial in trials),
            tolerance=max([0.0, *floors, *(MULTIPLE * prior.error for prior in trials[0].priors.values())]),
        )
        return Problem(
            task=self._task,
            module=self._module,
            device=self._device,
            reference=reference,
            weights=weights,
            construct_on_device=on_device,
            input_names=self._names,
            expected=self._expected,
            trials=trials,
            input_bytes=max(slack * self._sizes[0], total_bytes(weights.values())),
            output_bytes=slack * (self._sizes[1] + self._varies * self._sizes[0]) + (1 << 20),
            least_bytes=sum(self._sizes) + total_bytes(weights.values()),
            operations=self._operations.counts,
            large=self._large,
            facts=facts,
        )

    def _construct(self) -> tuple[torch.nn.Module, bool]:
        """Heavy models are built on the GPU, unless that would move tensors that the task keeps on the host."""
        args = loading.init_args(self._module, self._device)
        model = loading.construct(self._module.Model, args, self._device, on_device=True)
        stored = {id(value) for value in model.state_dict(keep_vars=True).values()}
        loose = any(isinstance(value, torch.Tensor) and id(value) not in stored for value in _attributes(model))
        if self._device.type == "cpu" or (not loose and sum(map(torch.numel, model.parameters())) > _HEAVY_WEIGHTS):
            return model, True
        return loading.construct(self._module.Model, args, self._device, on_device=False), False

    def _note_size(self, size: int) -> None:
        if size > LARGE_BYTES and not self._large:
            self._large = True
            self._on_large()

    def _draw(self, variation: Variation) -> Inputs:
        if self._large and self._device.type == "cuda":
            torch.cuda.empty_cache()  # or small tensors settle in the last draw's memory, and pin it
        inputs = draw(self._module, self._device)
        inputs = inputs if self._large else inputs.cloned()  # get_inputs() may return its own constants
        variation.apply(inputs.leaves)
        return inputs

    def _observe(self, model: torch.nn.Module) -> None:
        """Call a copy of the model twice, to learn its outputs' form and what else it changes."""
        scout = Reference(twin := copy.deepcopy(model), twin, self._device)
        seen = []
        for _ in range(2):
            inputs = self._draw(self._plain)
            self._note_size(total_bytes(inputs.leaves) + 3 * total_bytes(model.parameters()))
            sample = [flat(tensor)[:4096].double().tolist() for tensor in inputs.tensors.values()]
            versions = {index: tensor._version for index, tensor in inputs.tensors.items()}
            untouched = loading.generator(self._device).manual_seed(1).get_state()
            self._free = free_leaves(inputs.leaves)
            self._names = _input_names(model, inputs)
            self._inputs = tuple(map(_describe, self._names, inputs.leaves))
            outputs = scout.default(inputs, 1)
            self._random = not torch.equal(untouched, loading.generator(self._device).get_state())
            changed = [index for index, version in versions.items() if inputs.leaves[index]._version != version]
            self._sizes = total_bytes(inputs.leaves), total_bytes(outputs.values())
            self._note_size(sum(self._sizes))
            self._outputs = tuple(_describe(name, value) for name, value in outputs.items())
            self._expected = {name: self._form(value, inputs, twin) for name, value in outputs.items()}
            reduction = max(1, sum(value.numel() for value in outputs.values() if isinstance(value, torch.Tensor)))
            self._ratios = {at: inputs.leaves[at].numel() / reduction for at in self._free}
            self._ratios = {at: ratio for at, ratio in self._ratios.items() if not is_symmetric(inputs.leaves[at])}
            seen.append((sample, [value.shape for value in self._inputs + self._outputs], _state(twin)))
            del inputs, outputs
        # On a call of its own, since a dispatch mode changes which paths torch takes. The count only advises.
        inputs = self._draw(self._plain)
        with contextlib.suppress(Exception), self._operations:
            scout.default(inputs, 1)
        if not self._sizes[1] and not changed and not any(value.text != "None" for value in self._outputs):
            raise InvalidTask("the model returns nothing and changes nothing")
        frozen, same_shapes, same_state = (first == second for first, second in zip(*seen, strict=True))
        self._varies = not (same_shapes and same_state)
        self._plain = replace(self._plain, leaves=self._free, jitter=frozen)
        names = {index: f"input {self._names[index]} after the call" for index in changed}
        self._reference = Reference(model, model, self._device, changed=names, stateful=not same_state)

    @staticmethod
    def _form(value: Any, inputs: Inputs, model: torch.nn.Module) -> Expected:
        if not isinstance(value, torch.Tensor):
            return Expected(None)

        def lies_in(others: Any) -> bool:
            addresses = [x.untyped_storage().data_ptr() for x in others if isinstance(x, torch.Tensor)]
            return value.untyped_storage().data_ptr() in addresses

        return Expected(
            value.dtype, value.is_cuda, value.is_contiguous(), *map(lies_in, (inputs.leaves, _attributes(model)))
        )

    def _sample(self, variation: Variation) -> Piece:
        """The first piece of a new draw, which keeps nothing else of it alive."""
        return next(self._reference.fresh().pieces(self._draw(variation), secret_seed(), detached=True))

    def _refuse_noise(self) -> None:
        """With the task's own weights, is the output only what rounding leaves of zero?"""
        piece = self._sample(self._plain)
        own = {name: x for name in self._expected if (x := as_tensor(piece.default[name])) is not None and x.numel()}
        found = _calibrations(piece)
        noise = {name: scale_of(x) for name, x in own.items() if x.is_floating_point()}
        if own and all(name in noise and name in found and found[name].scale < 1e-4 * noise[name] for name in own):
            raise InvalidTask(
                "with the task's own weights the output is always zero; "
                f"the reference returns only rounding noise (about {max(noise.values()):.0e})"
            )
        self._not_finite = _not_finite(piece)
        if self._not_finite == 1:
            raise InvalidTask("every element of the reference's output is NaN or infinite")

    def _move_weights(self) -> Trial | None:
        """Take the boldest change of weights that the reference stays sound under, and try plain inputs."""
        original = self._reference
        for flip in (True, False) if original.model.state_dict() else ():
            loading.seed_all(secret_seed(), self._device)
            move_weights(model := copy.deepcopy(original.model), flip=flip)
            self._reference = replace(original, model=model).in_precision(original.dtype)
            if plain := self._try(self._plain, None):
                return plain
        self._reference = original
        return self._try(self._plain, None)

    def _try(self, variation: Variation, plain: Trial | None) -> Trial | None:
        """None if the reference breaks on the variation or is ill-conditioned there."""
        if variation.name in self._skip:
            return None
        self._stage(variation.name)
        try:
            trial, reason = self._weigh(variation, plain)
        except (RuntimeError, ValueError, AssertionError, IndexError, ArithmeticError) as error:
            if isinstance(error, torch.OutOfMemoryError) or variation.name == "plain":
                raise
            if self._device.type == "cuda":
                torch.cuda.synchronize()  # raises again if the error has ruined the context
            trial, reason = None, str(error)
        self._stage("plain")
        self._reason = reason
        return trial

    def _weigh(self, variation: Variation, plain: Trial | None) -> tuple[Trial | None, str]:
        first = self._sample(variation)
        other, unsound = first.default, _not_finite(first) > 1.5 * self._not_finite
        # A few numbers say little about their scale or their error, so two draws are pooled.
        is_few = any(getattr(value, "shape", torch.Size()).numel() < FEW for value in other.values())
        priors = _calibrations(first) if is_few else {}
        del first
        piece = self._sample(variation)
        priors = {name: found.pooled(priors.get(name, found)) for name, found in _calibrations(piece).items()}
        if unsound or _not_finite(piece) > 1.5 * self._not_finite:
            return None, "the reference returns NaN or infinity"
        if not _is_stable(priors):
            share = max(found.unstable for found in priors.values())
            return None, f"the reference fails its own check: {share:.1%} of its output is far from its exact value"
        for name, found in priors.items():
            usual = (plain.priors if plain else priors).get(name, found).error
            if found.error > max(floor_of(piece.own(name).dtype) / 3, 4 * usual):
                return None, "the reference is ill-conditioned"
        passing = self._passing_fake(piece, other, priors)
        return Trial(variation, priors, telling=not passing), passing

    def _passing_fake(self, piece: Piece, other: Outputs, priors: dict[str, Calibration]) -> str:
        """Says which answer that needs no work would pass, if any does."""

        def filled(value_of: Callable[[torch.Tensor], Any]) -> Outputs:
            tensors = {name: as_tensor(value) for name, value in other.items()}
            return {
                name: other[name] if x is None else x.new_full((), value_of(x)).expand(x.shape)
                for name, x in tensors.items()
            }

        fakes = {
            "the output is always zero": filled(lambda x: 0),
            "the output is one constant, within the tolerance": filled(lambda x: flat(x)[:1].sum().item()),
            "the output does not depend on the inputs, within the tolerance": other,
        }
        shaped = all(getattr(x, "shape", ()) == getattr(piece.truth[name], "shape", ()) for name, x in other.items())
        equal = all(as_tensor(value) is not None or value == piece.truth[name] for name, value in other.items())
        for reason, fake in fakes.items() if shaped and equal else ():
            if any(self._is_far_off(fake[name], piece.truth[name], prior) for name, prior in priors.items()):
                continue
            if not any(comparison.mismatch for _, comparison in compare_piece(fake, piece, priors, self._precision)):
                return reason
        return ""

    def _is_far_off(self, value: Any, truth: Any, prior: Calibration) -> bool:
        is_tensor = isinstance(value, torch.Tensor)
        return is_tensor and is_far_off(value, truth, floor_of(value.dtype, self._precision), prior)

    def _first(self, ladder: Sequence[Variation], plain: Trial) -> Trial | None:
        return next(filter(None, (self._try(variation, plain) for variation in ladder)), None)

    def _trials(self, plain: Trial | None) -> list[Trial]:
        reason = self._reason
        if plain is None:
            raise InvalidTask(reason)
        base, free = self._plain, self._free

        def signed(leaves: tuple[int, ...]) -> Variation:
            return replace(base, name="signed", description="inputs with random signs", signed=leaves)

        with_signs = self._try(signed(free), plain) if free else None
        if with_signs is None and 1 < len(free) <= 8:  # perhaps only a variance or a probability must stay positive
            tolerant = tuple(index for index in free if self._try(signed((index,)), plain))
            with_signs = self._try(signed(tolerant), plain) if tolerant else None
        negative = with_signs.variation.signed if with_signs else ()

        def scaled(name: str, scale: float) -> Variation:
            return replace(
                base, name=name, description=f"inputs scaled by up to {scale:g}", scale=scale, signed=negative
            )

        def spiked(least: float, share: float) -> Variation:
            # A spike must show in an output that averages very many elements.
            spikes = tuple((index, max(least, ratio * share)) for index, ratio in self._ratios.items())
            return replace(
                base,
                name="spiked",
                description="inputs with a few large values",
                spikes=spikes,
                may_be_negative=negative,
            )

        ladders = [[scaled("large", 32), scaled("large", 4)], [scaled("small", 1 / 32), scaled("small", 1 / 4)]]
        ladders += [[spiked(256, 1), spiked(256, 1 / 100), spiked(256, 0), spiked(16, 0)]] if self._ratios else []
        trials = [plain, *filter(None, [with_signs, *(self._first(ladder, plain) for ladder in ladders if free)])]
        if not any(trial.telling for trial in trials):
            raise InvalidTask(f"{reason}, so a kernel that does no work would pass")
        return trials
