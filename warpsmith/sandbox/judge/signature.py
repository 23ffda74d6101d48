"""What an export must know of a task's calls, written as expressions over the classes of export/runtime/_forms.py."""

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith.records import Signature
from warpsmith.sandbox.judge.borderline import stray_share
from warpsmith.sandbox.judge.compare import FEW, floor_of
from warpsmith.sandbox.judge.problem import Problem, draw
from warpsmith.sandbox.judge.reference import Inputs, Piece
from warpsmith.tasks import loading

# Enough draws to see that a random size or flag is not a constant.
_DRAWS = 12


class _Obstacle(Exception):
    pass


class _Writer:
    """`same` has, by identity, the place of each input among the tensors and numbers that an op receives."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._leaves = problem, 0
        self.same: dict[int, int] = {}

    def _tensor(self, seen: Sequence[torch.Tensor], changed: bool) -> str:
        first = seen[0]
        if any((x.dim(), x.dtype) != (first.dim(), first.dtype) for x in seen):
            raise _Obstacle("a tensor's rank or dtype differs from call to call")
        shape = tuple(size if all(x.shape[at] == size for x in seen) else None for at, size in enumerate(first.shape))
        fields = [repr(shape), str(first.dtype)]
        fields += [] if first.is_contiguous() else [f"stride={first.stride()}"]
        fields += ["on_host=True"] * (first.device.type != self._problem.device.type) + ["changed=True"] * changed
        return f"Tensor({', '.join(fields)})"

    def _container(self, first: Any, items: list[str]) -> str:
        kind, listed = type(first), ", ".join(items)
        if isinstance(first, Mapping) and all(isinstance(key, str | int) for key in first):
            listed = "{" + ", ".join(f"{key!a}: {item}" for key, item in zip(first, items, strict=True)) + "}"
            if kind.__module__ in ("builtins", "collections"):
                return listed
        elif kind in (list, tuple):
            return f"[{listed}]" if kind is list else f"({listed}{',' * (len(items) == 1)})"
        elif kind.__module__ == "torch.return_types":
            return f"torch.return_types.{kind.__name__}([{listed}])"
        elif hasattr(kind, "_fields") and getattr(self._problem.module, kind.__name__, None) is kind:
            return f"reference.{kind.__name__}({listed})"
        raise _Obstacle(f"it takes or returns a {kind.__name__}, which cannot pass through a torch.library op")

    def write(self, seen: Sequence[Any], changed: Sequence[int] = (), *, is_input: bool = False) -> str:
        """`seen` is one value from each of several calls, and `changed` the identities of inputs written to."""
        first = seen[0]
        if any(type(value) is not type(first) for value in seen):
            raise _Obstacle("the types of its inputs or outputs differ from call to call")
        if isinstance(first, list | tuple | Mapping):
            if any(len(value) != len(first) for value in seen):
                raise _Obstacle("the number of its inputs or outputs differs from call to call")
            keys = first if isinstance(first, Mapping) else range(len(first))
            return self._container(
                first, [self.write([x[at] for x in seen], changed, is_input=is_input) for at in keys]
            )
        if isinstance(first, torch.Tensor):
            if is_input:
                self.same[id(first)], self._leaves = self._leaves, self._leaves + 1
            elif id(first) in self.same:
                return f"Input({self.same[id(first)]})"
            return self._tensor(seen, id(first) in changed)
        if isinstance(first, int | float) and not (is_input and all(value == first for value in seen)):
            self._leaves += is_input
            return f"Number({type(first).__name__})"
        if isinstance(first, int | float | str | torch.dtype | None) and all(value == first for value in seen):
            return f"float({str(first)!r})" if isinstance(first, float) and not math.isfinite(first) else ascii(first)
        raise _Obstacle(f"it takes a {type(first).__name__}, which cannot pass through a torch.library op")


def _training_matters(problem: Problem, inputs: Inputs) -> bool:
    """Whether `train()` changes the result, or has the model draw random numbers or write to its buffers."""
    model, generator = copy.deepcopy(problem.reference.model).train(), loading.generator(problem.device)
    expected, state = problem.reference.default(inputs, 1), generator.get_state()
    try:
        found = replace(problem.reference, model=model).default(inputs, 1)
        for name, value in expected.items():
            if isinstance(value, torch.Tensor):
                is_same = value.shape == found[name].shape and torch.allclose(value, found[name], equal_nan=True)
            else:
                is_same = value == found[name]
            if not is_same:
                return True
        torch.testing.assert_close(dict(model.named_buffers()), dict(problem.reference.model.named_buffers()))
    except Exception:
        return True
    return not torch.equal(state, generator.get_state())


def _calls(problem: Problem) -> tuple[list[Any], list[Any], list[int], bool]:
    """Several calls' arguments and results, the first's changed inputs, and whether random numbers were drawn."""
    generator, calls, results = loading.generator(problem.device), [], []
    changed: list[int] = []
    for _ in range(1 if problem.large else _DRAWS):
        inputs = draw(problem.module, problem.device)
        inputs = inputs if problem.large else inputs.cloned()
        changed = changed or [id(inputs.leaves[at]) for at in problem.reference.changed]
        calls.append(tuple(pytree.tree_unflatten(inputs.leaves, inputs.structure)))
        state = generator.get_state()
        results.append(problem.reference.model(*calls[-1]))
    return calls, results, changed, not torch.equal(state, generator.get_state())


def _margins(problem: Problem, inputs: Inputs) -> tuple[float, float]:
    """For the package's tests: the scale of outputs too few to have their own, and the share of integers that stray."""
    piece, priors = Piece(problem.reference, inputs, 0, None), problem.trials[0].priors
    sizes = {value.name: torch.Size(value.shape).numel() for value in problem.facts.outputs if value.name in priors}
    integers = [name for name, form in problem.expected.items() if form.dtype and not floor_of(form.dtype)]
    scales = [priors[name].scale for name, size in sizes.items() if size < FEW]
    shares = [stray_share(piece, priors[name].unstable, size) for name, size in sizes.items() if name in integers]
    return max(scales, default=0.0), max(shares, default=0.0)


def signature(problem: Problem) -> Signature:
    if problem.reference.stateful:
        return Signature(obstacle="it keeps state from call to call, which a kernel and its fallback cannot share")
    inputs = draw(problem.module, problem.device)
    (least_scale, strays), training_matters = _margins(problem, inputs), _training_matters(problem, inputs)
    del inputs
    calls, results, changed, is_random = _calls(problem)
    parameters = inspect.signature(problem.reference.model.forward).parameters.values()
    names = [part.name for part in parameters if part.kind in (part.POSITIONAL_ONLY, part.POSITIONAL_OR_KEYWORD)]
    writer = _Writer(problem)
    try:
        if not all(isinstance(value, torch.Tensor) for value in problem.weights.values()):
            raise _Obstacle("its state_dict holds something other than tensors")
        return Signature(
            names=tuple(names[: len(calls[0])]),
            inputs=writer.write(calls, changed, is_input=True),
            outputs=writer.write(results),
            weights=_Writer(problem).write([dict(problem.weights)]),
            training_matters=training_matters,
            is_random=is_random,
            construct_on_device=problem.construct_on_device,
            least_scale=least_scale,
            stray_share=strays,
        )
    except _Obstacle as obstacle:
        return Signature(obstacle=str(obstacle))
