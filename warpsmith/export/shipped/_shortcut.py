"""The usual call of the usual kernel, in as few Python steps as it can take.

A model that is bound by the host pays for every one of them. A shortcut decides nothing: in any doubt it returns None,
and `Caller` takes the call.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad, profiler

from . import _recent, _settings, _stats
from ._call import Caller
from ._forms import Tensor
from ._kernel import ALIGNMENT, last_handles, lock

Shortcut = Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], Any]
_PLAIN = torch.Tensor, torch.nn.Parameter


def no_shortcut(inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> None:
    return None


def shortcut(caller: Caller, tensors: Sequence[Any], device: torch.device) -> Shortcut:
    """For calls without gradients or autocast, whose tensors are known to have a certified form."""
    workload, kernel, index = caller.workload, caller.kernel, device.index
    if (
        not all(isinstance(form, Tensor) and not form.written for form in workload.inputs)
        or workload.outputs is None
        or kernel.keeps != "nothing"
        or len(tensors) != len(workload.weights)
        or caller.reference.pinned(device)
    ):
        return no_shortcut
    instances, needs_tf32, native = kernel.instances, workload.tf32_matters, torch._C
    is_grad_enabled, default_dtype, float32 = torch.is_grad_enabled, torch.get_default_dtype, torch.float32

    def call(inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> Any:
        addresses = 0
        for tensor in (*inputs, *weights):
            addresses |= tensor.data_ptr()
        if addresses % ALIGNMENT or is_grad_enabled() or _settings.wanted or default_dtype() is not float32:
            return None
        if needs_tf32 and torch.backends.cudnn.conv.fp32_precision != "tf32":  # type: ignore[attr-defined]
            return None
        with lock:
            if index is not None:
                stream = native._cuda_getCurrentRawStream(index)
                if stream != last_handles.get(index) or (stream and native._cuda_isCurrentStreamCapturing()):
                    return None
                if native._cuda_getDevice() != index or native._get_deterministic_algorithms():
                    return None
            instance = instances.get(device)
            if instance is None or not instance.has_run:
                return None
            result = instance.call_with(weights, inputs)
            _stats.kernel_calls += 1
        return result

    return call


def _is_plain_dispatch() -> bool:
    """Whether no autocast, dispatch mode, tracer or transform is on."""
    keys = torch._C._dispatch_tls_local_include_set()
    keys = keys.remove(torch._C.DispatchKey.BackendSelect).remove(torch._C.DispatchKey.ADInplaceOrView)
    return not (keys.raw_repr() or torch._C._is_any_autocast_enabled())


def bypass_dispatcher(overload: Any, count: int, find_shortcut: Callable[[Sequence[Any], list[Any]], Shortcut]) -> None:
    """Have an op of `count` inputs and a list of weights take shortcuts, where the dispatcher would add nothing.

    The way through it and back into Python takes as long as all the rest. An overload's hash changes with this, so do
    it before anything is registered. The argument after the weights, which Inductor passes by name, is `frozen`: a
    kernel that has a shortcut keeps nothing, so it makes no difference.
    """
    dispatch = overload._op
    function_modes, dispatch_modes = torch._C._len_torch_function_stack, torch._C._len_torch_dispatch_stack
    recent: dict[Hashable, list[Any]] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        is_traced = function_modes() or dispatch_modes() or forward_ad._current_level >= 0
        if is_traced or profiler._is_profiler_enabled or len(args) <= count or type(args[0]) not in _PLAIN:
            return dispatch(*args, **kwargs)
        inputs, weights, key = args[:count], args[count], (args[0].numel(), len(args[count]))
        for is_alike, quickly in recent.get(key, ()):
            if is_alike(*inputs, *weights):  # it also sees autocast, vmap and the JIT's tracer
                result = quickly(inputs, weights)
                return dispatch(*args, **kwargs) if result is None else result
        result = dispatch(*args, **kwargs)
        if _is_plain_dispatch() and all(type(x) in _PLAIN for x in (*inputs, *weights)):
            _recent.remember(recent, key, (_recent.tensor_check([*inputs, *weights]), find_shortcut(inputs, weights)))
        return result

    overload._op = call
