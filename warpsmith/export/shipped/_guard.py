"""Choosing, at each call of a module, between the kernel and the module's own code."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from . import _recent, _stats, _task
from ._call import OTHER_GRADIENT, Caller, needs_gradients, needs_other_gradients
from ._facts import Check
from ._forms import Tensor, Workload, fill, pairs, placeholders
from ._kernel import Keeps, lock
from ._op import Op
from ._reading import WRONG_FORM, Reading
from ._shortcut import Shortcut, shortcut
from ._training import TrainingOp


@dataclass(frozen=True, slots=True)
class _Passed:
    """A call that has passed the guards. Another passes if its key is the same and these two checks agree."""

    op: Op
    module_check: Check
    tensor_check: Callable[..., bool]
    leaf_places: list[int]
    device: torch.device
    shortcut: Shortcut


def _foreign_mode() -> bool:
    """Whether something watches or changes the operators that are called, other than torch's own tracers."""
    if any(not mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack()):
        return True
    modes = torch.overrides._get_current_function_mode_stack()
    return any(not isinstance(mode, DeviceContext) and not type(mode).__module__.startswith("torch.") for mode in modes)


class Guard:
    """`gpu` is the name of the certified GPU, or None for the CPU."""

    def __init__(
        self, workloads: Sequence[Workload], gpu: str | None, keeps: Keeps, *, follows_structure: bool
    ) -> None:
        self.gpu, self.device = gpu, torch.device("cuda:0" if gpu else "cpu")
        callers = [Caller(workload, keeps, follows_structure=follows_structure) for workload in workloads]
        kind = TrainingOp if workloads[0].gradients else Op
        self.ops = [kind(f"forward{at or ''}", caller, self.device, gpu) for at, caller in enumerate(callers)]
        self.recent: dict[Hashable, list[_Passed]] = {}
        self._names = max((workload.names for workload in workloads), key=len)
        forwards = [kind.forward for kind in reversed(_task.certified().Model.__mro__) if "forward" in vars(kind)]
        parameters = [part for forward in forwards for part in inspect.signature(forward).parameters.values()]
        self._defaults = {part.name: part.default for part in parameters if part.default is not part.empty}

    def forward(self, module: torch.nn.Module, frozen: bool, fallback: Any, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._check_and_call(module, frozen, fallback, args, kwargs, None)
        given = self._positional(self._names, args, kwargs) if kwargs or len(args) < len(self._names) else args
        key, inputs = _recent.key_of(given) if given is not None else (None, [])
        for passed in self.recent.get(key, ()):
            tensors = passed.module_check(module, False)
            if type(tensors) is list and passed.tensor_check(*inputs, *tensors):
                caller = passed.op.caller
                if (result := passed.shortcut(given, tensors)) is not None:
                    return _shaped(caller.workload, result, given)
                leaves = [given[at] for at in passed.leaf_places]
                if caller.objection(leaves, tensors, passed.device, frozen):
                    break
                result = caller.call(leaves, tensors, passed.device, frozen, is_plain=True)
                return _shaped(caller.workload, result, leaves)
        return self._check_and_call(module, frozen, fallback, args, kwargs, key)

    def _positional(self, names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The arguments by position, with their defaults. None if they do not fit the names."""
        rest = names[len(args) :]
        if any(name not in rest for name in kwargs) or any(x not in kwargs and x not in self._defaults for x in rest):
            return None
        return (*args, *(kwargs[name] if name in kwargs else self._defaults[name] for name in rest))

    def match(self, op: Op, module: torch.nn.Module) -> tuple[Check | None, list[Any] | str]:
        """As `CertifiedModel.tensors_of`. torch.compile can trace only the checks of earlier comparisons."""
        if not torch.compiler.is_dynamo_compiling():
            with lock:
                return op.caller.reference.tensors_of(module)
        for check in op.caller.reference.matches:
            found = check(module, True)
            if found is not None:
                return None, found
        return None, "the module, or code that it calls, is not as it was certified"

    def _objection(self, op: Op, reading: Reading, tensors: list[Any]) -> str:
        """Why a call that has the right form, on the right module, must go to the reference all the same."""
        workload, leaves = op.workload, reading.leaves
        if not reading.fits_weights(tensors):
            return "the shapes, strides or dtypes of the weights are not the certified ones"
        if reason := op.misplaced(leaves, tensors):
            return reason
        if needs_gradients(leaves, tensors):
            if not workload.gradients:
                return "gradients are needed; call it under torch.no_grad(), or certify it with GRADIENTS"
            if needs_other_gradients((*leaves, *tensors), op.caller.differentiable):
                return OTHER_GRADIENT
        certified = workload.autocast[0] if workload.autocast else None
        if torch.is_autocast_enabled(self.device.type) and torch.get_autocast_dtype(self.device.type) != certified:
            return "autocast is on, and the kernel was not certified with that --precision"
        if torch.compiler.is_dynamo_compiling():
            return "vmap or another torch.func transform is on" if torch._C._are_functorch_transforms_active() else ""
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return "vmap, another torch.func transform or forward-mode differentiation is on"
        return "a dispatch mode or a function mode is on" if _foreign_mode() else ""

    def _check_and_call(self, module: Any, frozen: bool, fallback: Any, args: Any, kwargs: Any, key: Hashable) -> Any:
        tracing = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()
        reason = WRONG_FORM
        for op in self.ops:
            workload, reading = op.workload, Reading(op.workload, tracing)
            given = self._positional(workload.names, args, kwargs)
            if not reading.fits(given):
                continue
            module_check, tensors = self.match(op, module)
            if isinstance(tensors, str):
                reason = tensors
                continue
            leaves, device = reading.leaves, op.device_of(reading.leaves, tensors)
            reason = self._objection(op, reading, tensors) or reading.out_of_range()
            if not reason and not tracing:
                reason = op.caller.objection(leaves, tensors, device, frozen)
            if reason:
                continue
            if tracing:
                return self._returned(workload, op.dispatch(leaves, tensors, frozen), leaves)
            may_remember = key is not None and workload.names == self._names and not torch._C._is_any_autocast_enabled()
            if may_remember and module_check:
                self._remember(key, op, module_check, given, tensors, device)
            result = op.caller.call(leaves, tensors, device, frozen, is_plain=False)
            return self._returned(workload, [value for _, value in pairs(workload.outputs, result)], leaves)
        _stats.falling_back(reason)
        return fallback(*args, **kwargs)

    def _remember(
        self, key: Hashable, op: Op, module_check: Check, args: Any, tensors: list[Any], device: torch.device
    ) -> None:
        inputs = [x for x in args if isinstance(x, torch.Tensor)]
        places = [at for at, form in enumerate(op.workload.inputs) if placeholders(form)]
        check, quick = _recent.tensor_check([*inputs, *tensors]), shortcut(op.caller, tensors, device)
        _recent.remember(self.recent, key, _Passed(op, module_check, check, places, device, quick))

    def _returned(self, workload: Workload, values: list[Any], leaves: list[Any]) -> Any:
        """The outputs in the reference's containers, and under autocast in the dtypes that it would give them."""
        if workload.autocast is not None and torch.is_autocast_enabled(self.device.type):
            dtypes = list(workload.autocast[1])
            values = [x.to(dtypes.pop(0)) if isinstance(x, torch.Tensor) else x for x in values]
        return fill(workload.outputs, values, leaves)


def _shaped(workload: Workload, result: Any, leaves: Sequence[Any]) -> Any:
    """In the reference's kinds of container."""
    if isinstance(workload.outputs, Tensor):
        return result
    return fill(workload.outputs, [value for _, value in pairs(workload.outputs, result)], leaves)
