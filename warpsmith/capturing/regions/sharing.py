"""Running a whole model on a GPU that judges, and other commands like this one, time their own work on."""

import _thread
import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import torch
from torch._dynamo.callback import CallbackArgs, CallbackTrigger, callback_handler

from warpsmith.host.device_lock import DeviceLock
from warpsmith.host.devices import gpus

_ON_THE_HOST = CallbackTrigger.DYNAMO, CallbackTrigger.LAZY_BACKWARD
_INTERRUPT_DELAY_SECONDS = 0.05


class Sharing:
    """`drain` waits for the work that this process has queued. With no `lock`, nobody is waited for."""

    def __init__(self, lock: DeviceLock | None, drain: Callable[[], None] = lambda: None) -> None:
        self._lock, self._drain, self._must_stay = lock, drain, False

    def _leave(self, compile: CallbackArgs) -> None:
        if self._lock and not self._must_stay and compile.callback_trigger in _ON_THE_HOST:
            self._drain()
            self._lock.leave()

    def _come_back(self) -> None:
        if self._lock and not self._must_stay:
            self._lock.share()

    def _after_compiling(self, compile: CallbackArgs) -> None:
        try:
            self._come_back()
        except KeyboardInterrupt:  # raised from here, it would leave Dynamo unable ever to reset
            threading.Timer(_INTERRUPT_DELAY_SECONDS, _thread.interrupt_main).start()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Nobody times meanwhile, except while the compiler runs: that takes a minute, and hardly uses the GPU."""
        self._come_back()
        callback_handler.register_start_callback(self._leave)
        callback_handler.register_end_callback(self._after_compiling)
        try:
            yield
            self._drain()
        finally:
            with contextlib.suppress(ValueError):  # resetting the compiler has removed them
                callback_handler.remove_start_callback(self._leave)
                callback_handler.remove_end_callback(self._after_compiling)
            if self._lock:
                self._lock.leave()

    @contextlib.contextmanager
    def staying(self) -> Iterator[None]:
        """Within `working`, for a compilation that tunes on the GPU."""
        self._must_stay = True
        try:
            yield
        finally:
            self._must_stay = False

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Within `working`, for timing."""
        self._drain()
        with self.staying(), self._lock.alone() if self._lock else contextlib.nullcontext():
            yield


@cache
def sharing(device: torch.device) -> Sharing:
    if device.type != "cuda":
        return Sharing(None)
    gpu = gpus()[torch.cuda.current_device() if device.index is None else device.index]
    return Sharing(DeviceLock(gpu.lock(Path())), partial(torch.cuda.synchronize, device))
