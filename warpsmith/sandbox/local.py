"""Builders and judges on this machine."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from warpsmith.sandbox.build.builder import build, make_compiler
from warpsmith.sandbox.build.host import header
from warpsmith.sandbox.build.runtime import build_runtime
from warpsmith.sandbox.build.spec import Built, Spec
from warpsmith.sandbox.devices import Device
from warpsmith.sandbox.judge.requests import Request, Setup
from warpsmith.sandbox.judges import Judges
from warpsmith.sandbox.options import Options

_TRIM_EVERY = 200


def _physical_cores() -> list[frozenset[int]]:
    """The processors that we may use, hyperthreads of one core together."""
    groups: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        groups.setdefault(siblings.read_text() if siblings.exists() else str(cpu), set()).add(cpu)
    return [frozenset(group) for group in groups.values()]


class LocalBackend:
    def __init__(self, devices: Sequence[Device], options: Options) -> None:
        self.kind, self.device, self._arch = devices[0].kind, devices[0].name, devices[0].arch
        self._options = options
        compiler = make_compiler(options)
        self.torch = compiler.toolchain.torch.version.partition("+")[0]
        cores = _physical_cores()
        everything = frozenset().union(*cores)
        on_gpu = self.kind == "cuda"
        if on_gpu:
            compiler.toolchain.require_cuda()
        # Timing needs cores that no compiler runs on. The CPU as a device needs them all, so there builds wait.
        reserved = min(len(cores) // 4, 4 * len(devices)) if on_gpu else 0
        self._judge_jail = replace(compiler.jail, cores=frozenset().union(*cores[:reserved]))
        building = everything - self._judge_jail.cores
        self.compiler = replace(compiler, jail=replace(compiler.jail, cores=building if reserved else frozenset()))
        builders = options.builders or len(building)
        self._builders = threading.Semaphore(builders)
        self._machine = contextlib.nullcontext() if on_gpu else threading.Lock()
        per_device = options.judges or (max(1, min(4, len(self._judge_jail.cores) // len(devices))) if on_gpu else 1)
        self.judges = Judges(devices, per_device, self._setup)
        self.width = builders + 2 * self.judges.capacity if on_gpu else 1
        self._builds = itertools.count(1)

    def _setup(self, device: Device) -> Setup:
        toolchain = self.compiler.toolchain
        return Setup(
            device=device,
            cache=self.compiler.cache,
            jail=self._judge_jail,
            runtime=build_runtime(self.compiler),
            compiler=toolchain.cxx_version + (f"; nvcc {toolchain.cuda_version}" if self.kind == "cuda" else ""),
            toolchain_folders=toolchain.folders,
            sanitizer=toolchain.cuda_tool("compute-sanitizer"),
            memory=self._options.memory,
        )

    def prepare(self, jobs: int, say: Callable[[str], None]) -> None:
        self.judges.start(jobs)
        threads = ThreadPoolExecutor()
        pending = [threads.submit(build_runtime, self.compiler)]
        if self.kind == "cuda":
            pending.append(threads.submit(header, self.compiler, "slim.h", (), cuda=True))
        threads.shutdown(wait=False)
        if wait(pending, timeout=0.5).not_done:
            say("Building the runtime and precompiled header. This takes about half a minute, once.")
        for job in pending:
            job.result()

    def build(self, spec: Spec, source: str, *, stock: bool) -> Built:
        with self._machine, self._builders:
            built = build(self.compiler, spec, source, self._arch, stock=stock)
        if next(self._builds) % _TRIM_EVERY == 0:
            self.compiler.cache.trim()
        return built

    def ask(self, request: Request) -> Any:
        with self._machine:
            return self.judges.ask(request)

    def close(self) -> None:
        self.judges.close()
        with contextlib.suppress(OSError):
            self.compiler.cache.trim()
