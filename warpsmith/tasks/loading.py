"""Running a task's or a candidate's code, in the same way in the judge and in a worker."""

import linecache
import random
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from warpsmith.tasks import advice, kernelbench_shim
from warpsmith.tasks.axes import Point, axes_of, takes, workload_options
from warpsmith.text import shorten, storable

# Module-level constants and constructors start from this seed on both sides, so that they agree.
SHARED_SEED = 0
_CUDA_ERROR_MEMORY_ALLOCATION = 2
# cuBLAS, cuDNN and Triton take memory from the driver themselves, and report a lack of it as a plain RuntimeError.
# So any such error counts as one if less than this is free.
_FULL_GPU_BYTES = 256 << 20


def generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()  # it has no generators until then
    return torch.cuda.default_generators[0]


def seed_all(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    generator(device).manual_seed(seed)


def remember(source: str, path: Path | str) -> None:
    """Have tracebacks and `inspect` find this text at `path`."""
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))


def execute(source: str, path: Path, device: torch.device, base: types.ModuleType | None = None) -> types.ModuleType:
    """Run a source as the module at `path`, which need not exist, with the names of `base` already defined."""
    kernelbench_shim.install(device)
    module = types.ModuleType(f"warpsmith_{path.stem}")
    vars(module).update(vars(base) if base else {}, __name__=module.__name__, __file__=str(path))
    sys.modules[module.__name__] = module
    remember(source, path)
    seed_all(SHARED_SEED, device)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def made_on(device: torch.device, make: Callable[[], Any]) -> Any:
    """Call `make` with tensors created on the device, which for gigabytes is hundreds of times faster."""
    if device.type != "cpu":
        try:
            with device:
                return make()
        except (RuntimeError, TypeError) as error:  # it may use numpy or a CPU generator
            if is_out_of_memory(error):  # the host would take minutes over what the device could not hold anyway
                raise
    return make()


def construct(cls: Any, args: Sequence[Any], device: torch.device, *, on_device: bool) -> torch.nn.Module:
    def make() -> Any:
        seed_all(SHARED_SEED, device)
        return cls(*args)

    model = made_on(device, make) if on_device else make()
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{cls.__name__} must be a subclass of torch.nn.Module")
    return model.to(device).eval()


def _makers(module: types.ModuleType, point: Point | None = None) -> dict[str, Callable[[], Any]]:
    """`get_inputs` and `get_init_inputs`, each with those of the workload's arguments that it takes."""
    options = workload_options(module)
    if hasattr(module, "AXES"):
        options = {**options, **axes_of(module).point}
    options = {**options, **(point or {})}
    makers = {"get_inputs": module.get_inputs, "get_init_inputs": getattr(module, "get_init_inputs", list)}
    if unused := [str(name) for name in options if not any(takes(make, name) for make in makers.values())]:
        raise TypeError(f"neither get_inputs() nor get_init_inputs() takes {', '.join(sorted(unused))}")
    return {
        name: partial(make, **{key: value for key, value in options.items() if takes(make, key)})
        for name, make in makers.items()
    }


def init_args(module: types.ModuleType, device: torch.device) -> list[Any]:
    seed_all(SHARED_SEED, device)
    args: Any = _makers(module)["get_init_inputs"]()
    return list(pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), list(args or ())))


def draw_inputs(
    module: types.ModuleType, device: torch.device, point: Point | None = None, *, keep_marks: bool = False
) -> list[Any]:
    """At the workload's own point unless another is given. With `keep_marks`, `requires_grad` stays as it was set."""
    args = made_on(device, _makers(module, point)["get_inputs"])
    if not isinstance(args, list | tuple):
        raise TypeError(f"get_inputs() must return a list of arguments, not a {type(args).__name__}")

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise TypeError("get_inputs() returns a sparse, nested or quantised tensor; pass its parts as dense ones")
        return tensor.detach().to(device).requires_grad_(keep_marks and tensor.requires_grad)

    return list(pytree.tree_map_only(torch.Tensor, moved, list(args)))


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.AcceleratorError):
        return getattr(error, "error_code", None) == _CUDA_ERROR_MEMORY_ALLOCATION
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    if not (isinstance(error, RuntimeError) and torch.cuda.is_initialized()):
        return False
    try:
        return torch.cuda.mem_get_info()[0] < _FULL_GPU_BYTES
    except RuntimeError:  # the error has ruined the context
        return False


def explain(error: BaseException, path: Path) -> str:
    """The error, after the last lines of the file at `path` that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    lines = [f"line {frame.lineno}, in {frame.name}: {shorten(frame.line or '', 160)}" for frame in frames[-3:]]
    text = storable(str(error)).partition("\nCUDA kernel errors might be")[0].partition("\nSearch for `cuda")[0]
    said = f"{type(error).__name__}: {shorten(text.strip(), 1200)}".removesuffix(": ")
    return "\n".join([*lines, said]) + advice.for_import(error)
