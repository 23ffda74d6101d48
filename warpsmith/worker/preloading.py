"""Slow start-up work that the fork server does once, when a worker first needs it, so that later ones inherit it.

None of it may start CUDA or a thread, or leave a cache's place behind: each worker can write only in its own folder.
"""

import contextlib
import enum
import gc
from functools import cache

from warpsmith.worker.baselines import COMPILE_MODES
from warpsmith.worker.commands import Subject
from warpsmith.worker.kernel_names import kernel_names


class Preload(enum.IntEnum):
    TRITON = enum.auto()
    INDUCTOR = enum.auto()


def _triton() -> None:
    from triton.runtime.cache import triton_key

    triton_key()  # it hashes the whole installation, as `torch_key` does


def _inductor() -> None:
    from torch._inductor import codecache, compile_fx, config  # noqa: F401

    # Their folder is fixed on import. A worker's cache starts empty, so it would not gain from them.
    config.cpp_cache_precompile_headers = False
    codecache.torch_key()


def needs_of(subject: Subject, device: str) -> list[Preload]:
    if subject.baseline in COMPILE_MODES:
        return [Preload.INDUCTOR, Preload.TRITON] if device == "cuda" else [Preload.INDUCTOR]
    return [Preload.TRITON] if device == "cuda" and "triton" in kernel_names(subject.source).packages else []


@cache
def preload(need: int) -> None:
    """A failure is left for the worker to meet again, since its error reaches the user."""
    with contextlib.suppress(Exception):
        {Preload.TRITON: _triton, Preload.INDUCTOR: _inductor}[Preload(need)]()
    gc.freeze()
