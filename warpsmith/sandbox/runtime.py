"""The native runtime as Python sees it, and the tensors that lie in memory shared through it."""

import importlib.util
import mmap
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, cast

import torch
from torch.utils._python_dispatch import TorchDispatchMode

ALIGNMENT = 512
Shared = tuple[int, int, int]  # descriptor, address, bytes


class Runtime(Protocol):
    """See native/module.cpp."""

    def light_module(self, path: str, name: str) -> ModuleType: ...
    def register_kernels(
        self, path: str, fatbin: bytes, names: Sequence[str], variables: Sequence[tuple[str, int, bool]]
    ) -> None: ...
    def disable_launches(self, path: str) -> None: ...
    def share(self, size: int, descriptor: int, on_gpu: bool) -> Shared: ...
    def release(self, shared: Shared, on_gpu: bool) -> None: ...
    def bytes_at(self, address: int, size: int, on_gpu: bool) -> torch.Tensor: ...
    def fill(self, address: int, value: int, size: int) -> None: ...
    def attach(
        self, mailbox: int, doorbell: int, inputs: Shared, outputs: int, size: int, on_gpu: bool, seed: object
    ) -> None: ...
    def serve_call(self, function: Callable[..., Any], arguments: tuple[Any, ...], reserve_bytes: int) -> None: ...


class EagerMode(TorchDispatchMode):
    """A dispatch mode whose first call does not import dynamo, which takes seconds."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def import_library(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_runtime(path: Path) -> Runtime:
    return cast(Runtime, import_library("warpsmith_runtime", path))


def span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def flat(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's memory as one run of elements, whatever its strides."""
    return tensor.as_strided((span(tensor.shape, tensor.stride()),), (1,))


def clone(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A copy with the very same strides."""
    return flat(tensor).to(dtype or tensor.dtype, copy=True).as_strided(tensor.shape, tensor.stride())


def fingerprint(tensor: torch.Tensor) -> torch.Tensor:
    """Sums of the tensor's bits along both axes of a grid, which take no memory and notice reordering too."""
    raw = flat(tensor).view(torch.uint8)
    raw = raw.clone() if raw.storage_offset() % 8 else raw
    whole = len(raw) - len(raw) % (8 << 12)
    grid = raw[:whole].view(torch.int64).view(-1, 1 << 12)
    return torch.cat([grid.sum(0), grid.sum(1), raw[whole:].long()])


def padded_bytes(tensor: torch.Tensor) -> int:
    return -(-span(tensor.shape, tensor.stride()) * tensor.itemsize // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Slot:
    """Where and how a tensor lies in an arena."""

    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]


def lay_out(values: Sequence[Any], offset: int = 0) -> list[Any]:
    """Give each tensor a slot, one after another from `offset`. Other values stay as they are."""
    laid = []
    for value in values:
        if isinstance(value, torch.Tensor):
            laid.append(Slot(offset, value.dtype, tuple(value.shape), value.stride()))
            offset += padded_bytes(value)
        else:
            laid.append(value)
    return laid


class Arena:
    """Memory, on the GPU or the host, that the judge creates and a worker maps by its descriptor."""

    def __init__(self, runtime: Runtime, size: int, device: torch.device, descriptor: int = -1) -> None:
        self._runtime, self._on_gpu = runtime, device.type == "cuda"
        self.shared = runtime.share(max(size, ALIGNMENT), descriptor, self._on_gpu)
        self.descriptor, self._address, self.size = self.shared

    def view(self, slot: Slot) -> torch.Tensor:
        """A tensor with a storage of its own, so that it shows nothing of its neighbours."""
        size = span(slot.shape, slot.stride) * slot.dtype.itemsize
        if not 0 <= slot.offset <= self.size - size:
            raise ValueError("a tensor is larger than any that was seen while the task was probed")
        raw = self._runtime.bytes_at(self._address + slot.offset, size, self._on_gpu)
        return raw.new_empty(0, dtype=slot.dtype).set_(raw.untyped_storage(), 0, slot.shape, slot.stride)

    def views(self, laid: Sequence[Any]) -> list[Any]:
        return [self.view(value) if isinstance(value, Slot) else value for value in laid]

    def touch(self) -> None:
        """Take the host's page faults now, and not in a call that is timed."""
        if not self._on_gpu:
            self._runtime.bytes_at(self._address, self.size, False)[:: mmap.PAGESIZE].max()

    def write(self, values: Sequence[Any], offset: int = 0) -> list[Any]:
        """Copy tensors to the slots that `lay_out` gives them, and return them as they lie there."""
        views = self.views(lay_out(values, offset))
        for view, value in zip(views, values, strict=True):
            if isinstance(value, torch.Tensor):
                flat(view).copy_(flat(value))
        return views

    def close(self) -> None:
        self._runtime.release(self.shared, self._on_gpu)
        os.close(self.descriptor)
