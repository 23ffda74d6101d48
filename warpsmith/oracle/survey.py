"""Running a task a few times to learn its form: what goes in, what comes out, and what else it changes."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpsmith.oracle import ranges
from warpsmith.oracle.call_spec import describe_call
from warpsmith.oracle.cotangents import Cotangents, find_backward, with_gradients
from warpsmith.oracle.operations import Operations, Work, declared_work
from warpsmith.oracle.ordering import is_unordered
from warpsmith.oracle.preconditions import asserts_on_values
from warpsmith.oracle.problem import Expected, draw, draw_for
from warpsmith.oracle.reference import Inputs, InvalidTask, Reference, name_outputs
from warpsmith.oracle.stand_ins import has_stand_in
from warpsmith.oracle.variations import Variation, free_leaves, is_symmetric
from warpsmith.records import CallSpec, Task
from warpsmith.tasks import loading
from warpsmith.tasks.axes import Axes, axes_of
from warpsmith.tasks.eager_mode import EagerMode
from warpsmith.tasks.gradients import GRADIENT, Differentiated
from warpsmith.tasks.resolve import defect
from warpsmith.tasks.tensors import fingerprint, flat
from warpsmith.worker.arena import total_bytes

TASK_FILE = Path("<task>")
_PLAIN = Variation("plain", "inputs from get_inputs()")
LARGE_BYTES = 1 << 30
# A reference may allocate this many times as much on the way before that makes its task large.
_PEAK_PER_SIZE = 16
_HEAVY_WEIGHTS = 1 << 22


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
    reads_bits = ranks = unordered = needs_stand_ins = asserts = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ranks |= func._overloadpacket in (torch.ops.aten.topk, torch.ops.aten.sort)
        self.unordered |= is_unordered(func, args, kwargs)
        self.needs_stand_ins |= has_stand_in(func)
        self.asserts |= asserts_on_values(func)
        if func is torch.ops.aten.view.dtype:
            self.reads_bits |= (args[0].is_floating_point() or args[0].is_complex()) and args[0].dtype != args[1]
        return func(*args, **(kwargs or {}))


@dataclass
class Drawer:
    """Draws inputs for probing. `on_large` is called when the task turns out to need the device's whole memory."""

    module: ModuleType
    device: torch.device
    on_large: Callable[[], None]
    large: bool = False
    cotangents: Cotangents | None = None

    def note_size(self, size: int) -> None:
        if size > LARGE_BYTES and not self.large:
            self.large = True
            self.on_large()

    @contextlib.contextmanager
    def noting_peak(self) -> Iterator[None]:
        """Small inputs and outputs may have huge tensors between them."""
        if self.device.type != "cuda":
            yield
            return
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        yield
        self.note_size((torch.cuda.max_memory_allocated() - before) // _PEAK_PER_SIZE)

    def draw(self, variation: Variation) -> Inputs:
        if self.large and self.device.type == "cuda":
            torch.cuda.empty_cache()  # or small tensors settle in the last draw's memory, and pin it
        inputs = draw_for(variation, self.module, self.device, self.cotangents)
        self.note_size(total_bytes(inputs.leaves))
        inputs = inputs if self.large else inputs.cloned()  # get_inputs() may return its own constants
        variation.apply(inputs.leaves)
        return inputs


@dataclass(frozen=True)
class Survey:
    """`reductions` has, for each input that may be given spikes, how many of its elements go into one of the output.

    `reads_bits` means that floats are viewed as another dtype, and `asserts` that an operator has preconditions.
    """

    drawer: Drawer
    reference: Reference
    construct_on_device: bool
    plain: Variation
    call: CallSpec
    expected: Mapping[str, Expected]
    input_bytes: int
    output_bytes: int
    reductions: Mapping[int, float]
    work: Work
    reads_bits: bool = False
    asserts: bool = False
    axes: Axes = field(default_factory=Axes)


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
    inputs = drawer.draw(_PLAIN)
    first_values = [flat(tensor)[:4096].tolist() for tensor in inputs.tensors.values()]
    free = free_leaves(inputs.leaves)
    with drawer.noting_peak():
        call, result = describe_call(drawer.module, scout.model, inputs, drawer.device)
    outputs = name_outputs(result)
    drawer.note_size(total_bytes([*inputs.leaves, *outputs.values()]))
    changed = {
        index: f"input {leaf.name} after the call"
        for index, leaf in enumerate(call.input_leaves)
        if leaf.name in call.written_inputs
    }
    if not changed and all(value is None for value in outputs.values()):
        raise InvalidTask("the model returns nothing and changes nothing")
    elements = max(1, sum(value.numel() for value in outputs.values() if isinstance(value, torch.Tensor)))
    spikable = [index for index in free if not is_symmetric(inputs.leaves[index])]
    found = Survey(
        drawer=drawer,
        reference=replace(scout, changed=changed),
        construct_on_device=on_device,
        plain=replace(_PLAIN, leaves=free),
        call=call,
        expected={name: _form(value, inputs, scout.model) for name, value in outputs.items()},
        input_bytes=total_bytes(inputs.leaves),
        output_bytes=total_bytes(outputs.values()),
        reductions={index: inputs.leaves[index].numel() / elements for index in spikable},
        work=Work({}),
    )
    return found, first_values


def _survey_model(drawer: Drawer, model: torch.nn.Module, on_device: bool) -> Survey:
    """Calls a copy of the model, so that the model itself keeps its first state."""
    device = drawer.device
    twin = copy.deepcopy(model)
    scout = Reference(twin, twin, device)

    first, first_values = _watch_one_call(drawer, scout, on_device)
    state = _state(twin)  # after one call, since filling a cache at the first is not keeping state
    second, second_values = _watch_one_call(drawer, scout, on_device)
    stateful = state != _state(twin)

    # A dispatch mode changes which paths torch takes, so these get a call of their own.
    inputs, operations, habits = drawer.draw(_PLAIN), Operations(), _Habits()
    with contextlib.suppress(Exception), operations, habits:
        scout.default(inputs, seed=1)
    changed = second.reference.changed
    return replace(
        second,
        reference=Reference(
            model,
            model,
            device,
            changed=changed,
            stateful=stateful,
            ranks=habits.ranks,
            unordered=habits.unordered,
            needs_stand_ins=habits.needs_stand_ins,
        ),
        plain=replace(second.plain, jitter=first_values == second_values),
        call=second.call.merged(first.call).model_copy(update={"stateful": stateful}),
        work=Work(operations.counts),
        reads_bits=habits.reads_bits,
        asserts=habits.asserts,
    )


def _with_backward(forward: Survey) -> Survey:
    """The survey of both passes as one model. Its `call` stays that of the task's own."""
    drawer, model, call = forward.drawer, forward.reference.model, forward.call
    if call.sizes_vary_at_random and not (call.axes or call.inputs_vary_at_random):
        raise InvalidTask("with GRADIENTS the shapes of the outputs may not depend on the values of the inputs")
    marked = Inputs(*pytree.tree_flatten(loading.draw_inputs(drawer.module, drawer.device, keep_marks=True)))
    backward = find_backward(model, call, marked)
    del marked
    drawer.cotangents = Cotangents(backward, copy.deepcopy(model), drawer.device)
    both = _survey_model(drawer, Differentiated(model, backward), forward.construct_on_device)
    # A gradient may have any strides, and may be the cotangent itself.
    gradients = {
        name: replace(form, contiguous=False, is_input=True)
        for name, form in both.expected.items()
        if name.startswith(GRADIENT)
    }
    return replace(
        both,
        call=with_gradients(call, backward),
        expected={**both.expected, **gradients},
        plain=replace(both.plain, jitter=forward.plain.jitter),
    )


def survey(task: Task, device: torch.device, on_large: Callable[[], None]) -> Survey:
    if problem := defect(task.source):
        raise InvalidTask(problem)
    module = loading.execute(task.source, TASK_FILE, device)
    drawer, axes, gradients = (
        Drawer(module, device, on_large),
        axes_of(module),
        bool(getattr(module, "GRADIENTS", False)),
    )
    model, on_device = _construct(module, device)
    drawer.note_size(3 * total_bytes(model.parameters()))
    found = _survey_model(drawer, model.train(gradients), on_device)
    call = found.call.model_copy(update={"axes": axes.values, "point": axes.point, "held_axes": axes.held})
    if axes.values:
        call = ranges.described(call, module, copy.deepcopy(model), device)
    found = replace(found, call=call)
    if gradients:
        found = _with_backward(found)
    if hasattr(module, "get_work"):
        found = replace(found, work=declared_work(module.get_work(model, *draw(module, device).args), found.work))
    return replace(found, axes=axes)
