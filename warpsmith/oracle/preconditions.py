"""Checking on the host what some operators assert on the GPU.

A varied input may break such an assertion. That ruins the process's CUDA context, so the judge has to start again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from warpsmith.tasks.eager_mode import EagerMode, by_name


def _are_probabilities(*values: Any) -> bool:
    return all(bool(((x >= 0) & (x <= 1)).all()) for x in values if isinstance(x, torch.Tensor))


def _are_weights(rows: torch.Tensor) -> bool:
    return bool(((rows >= 0) & rows.isfinite()).all() and (rows.sum(-1) > 0).all())


_HOLDS: dict[str, Callable[[Mapping[str, Any]], bool]] = {
    "multinomial": lambda given: _are_weights(given["self"]),
    "bernoulli": lambda given: _are_probabilities(given.get("p", given["self"])),
    "bernoulli_": lambda given: _are_probabilities(given.get("p")),
    "binary_cross_entropy": lambda given: _are_probabilities(given["self"], given["target"]),
    "poisson": lambda given: bool((given["self"] >= 0).all()),
    "_assert_async": lambda given: bool(given["self"]),
}


def asserts_on_values(func: Any) -> bool:
    return func._overloadpacket.__name__ in _HOLDS


class Preconditions(EagerMode):
    """Raises ValueError in place of a call that would assert."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func._overloadpacket.__name__
        if name in _HOLDS and not _HOLDS[name](by_name(func, args, kwargs)):
            raise ValueError(f"{name} does not take these values")
        return func(*args, **(kwargs or {}))
