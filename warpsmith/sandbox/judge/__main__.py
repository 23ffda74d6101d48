"""A judge's process. The controller starts it with one end of a socket, and it lives until that closes."""

import ctypes
import os
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

import torch

from warpsmith.sandbox.judge.bench import Machine
from warpsmith.sandbox.judge.forkserver import ForkServer
from warpsmith.sandbox.judge.judge import Judge
from warpsmith.sandbox.judge.requests import Setup
from warpsmith.sandbox.judge.session import NeedsBuild
from warpsmith.sandbox.judge.turns import Turns
from warpsmith.sandbox.runtime import load_runtime

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main(descriptor: int, parent: int) -> None:
    controller = Connection(descriptor)
    setup: Setup = controller.recv()
    if setup.jail.cores:
        os.sched_setaffinity(0, setup.jail.cores)
    runtime = load_runtime(setup.runtime)
    forks = ForkServer(runtime, private=[descriptor])
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()

    turns, fraction = Turns(setup.device.lock(setup.cache.root)), 1.0
    turns.share()
    if setup.device.kind == "cuda" and setup.memory:
        fraction = min(1.0, setup.memory / torch.cuda.get_device_properties(0).total_memory)
        torch.cuda.set_per_process_memory_fraction(fraction)
    judge = Judge(Machine(setup, runtime, forks, turns, fraction), controller.send)
    turns.leave()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # idle OpenMP threads spin, and would compete with a worker that is being timed
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # or every temporary is mapped and zeroed afresh
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    while True:
        request = controller.recv()
        try:
            controller.send(judge.answer(request))
        except NeedsBuild as need:
            controller.send(need.spec)
        judge.tidy()


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)
