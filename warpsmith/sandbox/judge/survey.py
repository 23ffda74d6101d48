"""Running a task a few times to learn its form: what goes in, what comes out, and what else it changes."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith.records import Task, Value
from warpsmith.sandbox.judge.problem import Expected, draw
from warpsmith.sandbox.judge.reference import Inputs, InvalidTask, Reference
from warpsmith.sandbox.judge.roofline import Operations
from warpsmith.sandbox.judge.variations import Variation, free_leaves, is_symmetric
from warpsmith.sandbox.runtime import EagerMode, fingerprint, flat, padded_bytes
from warpsmith.tasks import loading
from warpsmith.tasks.resolve import defect

TASK_FILE = Path("<task>")
_PLAIN = Variation("plain", "inputs from get_inputs()")
LARGE_BYTES = 1 << 30
_HEAVY_WEIGHTS = 1 << 22


def total_bytes(values: Any) -> int:
    return sum(padded_bytes(value) for value in values if isinstance(value, torch.Tensor))


def describe(name: str, value: Any) -> Value:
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
    sums = [fingerprint(value).sum() for value in values if isinstance(value, torch.Tensor)]
    versions = [value._version for value in values if isinstance(value, torch.Tensor)]
    return [*map(int, sums), *versions, *(value for value in values if isinstance(value, int | float | str))]


def _form(value: Any, inputs: Inputs, model: torch.nn.Module) -> Expected:
    if not isinstance(value, torch.Tensor):
        return Expected(None)

    def lies_in(others: Any) -> bool:
        addresses = [x.untyped_storage().data_ptr() for x in others if isinstance(x, torch.Tensor)]
        return value.untyped_storage().data_ptr() in addresses

    return Expected(
        value.dtype, value.is_cuda, value.is_contiguous(), lies_in(inputs.leaves), lies_in(_attributes(model))
    )


class _Habits(EagerMode):
    reads_bits = ranks = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ranks |= func._overloadpacket in (torch.ops.aten.topk, torch.ops.aten.sort)
        if func is torch.ops.aten.view.dtype:
            self.reads_bits |= args[0].is_floating_point() and args[0].dtype != args[1]
        return func(*args, **(kwargs or {}))


@dataclass
class Drawer:
    """Draws inputs for probing. `on_large` is called when the task turns out to need the device's whole memory."""

    module: ModuleType
    device: torch.device
    on_large: Callable[[], None]
    large: bool = False

    def note_size(self, size: int) -> None:
        if size > LARGE_BYTES and not self.large:
            self.large = True
            self.on_large()

    def draw(self, variation: Variation) -> Inputs:
        if self.large and self.device.type == "cuda":
            torch.cuda.empty_cache()  # or small tensors settle in the last draw's memory, and pin it
        inputs = draw(self.module, self.device)
        self.note_size(total_bytes(inputs.leaves))
        inputs = inputs if self.large else inputs.cloned()  # get_inputs() may return its own constants
        variation.apply(inputs.leaves)
        return inputs


@dataclass(frozen=True)
class Survey:
    """`reductions` has, for each input that may be given spikes, how many of its elements go into one of the output.

    `varies` means that sizes may differ from call to call, and `reads_bits` that floats are viewed as another dtype.
    """

    drawer: Drawer
    reference: Reference
    construct_on_device: bool
    plain: Variation
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    expected: Mapping[str, Expected]
    input_bytes: int
    output_bytes: int
    reductions: Mapping[int, float]
    is_random: bool
    operations: Mapping[str, int]
    varies: bool = False
    reads_bits: bool = False


def _construct(module: ModuleType, device: torch.device) -> tuple[torch.nn.Module, bool]:
    """Heavy models are built on the GPU, unless that would move tensors that the task keeps on the host."""
    args = loading.init_args(module, device)
    model = loading.construct(module.Model, args, device, on_device=True)
    if any(map(torch.nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise InvalidTask("a lazy module has no weights to hand to a candidate; use the plain one, with its sizes")
    stored = {id(value) for value in model.state_dict(keep_vars=True).values()}
    loose = any(isinstance(value, torch.Tensor) and id(value) not in stored for value in _attributes(model))
    if device.type == "cpu" or (not loose and sum(map(torch.numel, model.parameters())) > _HEAVY_WEIGHTS):
        return model, True
    return loading.construct(module.Model, args, device, on_device=False), False


def _watch_one_call(drawer: Drawer, scout: Reference, on_device: bool) -> tuple[Survey, list[Any]]:
    """What one call shows, and the first values of each input."""
    inputs, generator = drawer.draw(_PLAIN), loading.generator(drawer.device)
    sample = [flat(tensor)[:4096].tolist() for tensor in inputs.tensors.values()]
    before = {at: (tensor._version, fingerprint(tensor)) for at, tensor in inputs.tensors.items()}
    free, described = free_leaves(inputs.leaves), tuple(map(describe, _input_names(scout.model, inputs), inputs.leaves))
    untouched = generator.manual_seed(1).get_state()
    outputs = scout.default(inputs, 1)
    drawer.note_size(total_bytes([*inputs.leaves, *outputs.values()]))
    # A write through `.data` leaves the version as it was, and relu_ of positive numbers leaves the values.
    changed = {
        at: f"input {described[at].name} after the call"
        for at, (version, values) in before.items()
        if inputs.leaves[at]._version != version or not torch.equal(values, fingerprint(inputs.leaves[at]))
    }
    if not changed and all(value is None for value in outputs.values()):
        raise InvalidTask("the model returns nothing and changes nothing")
    elements = max(1, sum(value.numel() for value in outputs.values() if isinstance(value, torch.Tensor)))
    found = Survey(
        drawer=drawer,
        reference=replace(scout, changed=changed),
        construct_on_device=on_device,
        plain=replace(_PLAIN, leaves=free),
        inputs=described,
        outputs=tuple(describe(name, value) for name, value in outputs.items()),
        expected={name: _form(value, inputs, scout.model) for name, value in outputs.items()},
        input_bytes=total_bytes(inputs.leaves),
        output_bytes=total_bytes(outputs.values()),
        reductions={at: inputs.leaves[at].numel() / elements for at in free if not is_symmetric(inputs.leaves[at])},
        is_random=not torch.equal(untouched, generator.get_state()),
        operations={},
    )
    return found, sample


def survey(task: Task, device: torch.device, on_large: Callable[[], None]) -> Survey:
    """Calls a copy of the model, so that the model itself keeps its first state."""
    if problem := defect(task.source):
        raise InvalidTask(problem)
    drawer = Drawer(loading.execute(task.source, TASK_FILE, device), device, on_large)
    model, on_device = _construct(drawer.module, device)
    drawer.note_size(3 * total_bytes(model.parameters()))
    scout = Reference(twin := copy.deepcopy(model), twin, device)
    first, first_sample = _watch_one_call(drawer, scout, on_device)
    state = _state(twin)  # after one call, since filling a cache at the first is not keeping state
    second, second_sample = _watch_one_call(drawer, scout, on_device)
    stateful = state != _state(twin)
    # On a call of its own, since a dispatch mode changes which paths torch takes.
    inputs, operations, habits = drawer.draw(_PLAIN), Operations(), _Habits()
    with contextlib.suppress(Exception), operations, habits:
        scout.default(inputs, 1)
    shapes = [[value.shape for value in found.inputs + found.outputs] for found in (first, second)]
    return replace(
        second,
        reference=Reference(
            model, model, device, changed=second.reference.changed, stateful=stateful, ranks=habits.ranks
        ),
        plain=replace(second.plain, jitter=first_sample == second_sample),
        operations=operations.counts,
        varies=stateful or shapes[0] != shapes[1],
        reads_bits=habits.reads_bits,
    )
