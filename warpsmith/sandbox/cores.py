"""Which cores compile and which are kept for timing."""

import os
from pathlib import Path


def _physical_cores() -> list[frozenset[int]]:
    """The processors that we may use, hyperthreads of one core together."""
    groups: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        groups.setdefault(siblings.read_text() if siblings.exists() else str(cpu), set()).add(cpu)
    return [frozenset(group) for group in groups.values()]


def divide_cores(gpu_count: int) -> tuple[frozenset[int], frozenset[int]]:
    """The processors for judges and workers, and those for compilers. With too few cores, both get them all."""
    cores = _physical_cores()
    everything = frozenset[int]().union(*cores)
    reserved = min(max(2, len(cores) * 3 // 8), 8 * gpu_count) if len(cores) >= 4 else 0
    judging = frozenset[int]().union(*cores[:reserved])
    return judging or everything, everything - judging
