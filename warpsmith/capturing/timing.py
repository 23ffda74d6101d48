"""Wall-clock times in this process, with warm caches, as a program that calls a model again and again sees them."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

_LEAST, _MOST = 5, 200


def latencies(
    works: Mapping[str, Callable[[], object]], device: torch.device, seconds: float, *, batch: int = 1
) -> dict[str, float]:
    """The median microseconds of each, taken in turn. The GPU is waited for once in `batch` calls.

    Each sample follows a call of the same work. Otherwise its place in the turn would decide what the caches hold.
    """

    def sample(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        for _ in range(batch):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return 1e6 * (time.perf_counter() - began) / batch

    samples: dict[str, list[float]] = {name: [] for name in works}
    with torch.no_grad():
        for work in [*works.values()] * 3:
            sample(work)
        deadline = time.perf_counter() + seconds
        for number in range(_MOST):
            if number >= _LEAST and time.perf_counter() > deadline:
                break
            for name, work in works.items():
                if len(works) > 1:
                    sample(work)
                samples[name].append(sample(work))
    return {name: statistics.median(times) for name, times in samples.items()}
