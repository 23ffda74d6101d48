"""Making the task's model or the kernel's, and running one on someone else's weights."""

import contextlib
from typing import Any

import torch

from . import _settings, _task
from ._forms import Workload

# Most of a module's attributes are empty tables of hooks, which need no copy.
_SHARED = {"training", *(name for name in vars(torch.nn.Module()) if "_hook" in name)}


def construct(kind: Any, workload: Workload, device: torch.device) -> torch.nn.Module:
    with _settings.isolated():
        args = _task.moved(_task.arguments("get_init_inputs", workload.options[0]), device)
        with _task.seeded(), device if workload.construct_on_device else contextlib.nullcontext():
            model: torch.nn.Module = kind(*args)
        return model.to(device).train(workload.gradients)


def copied(value: Any, done: dict[int, Any], *, clone: bool = False) -> Any:
    """New modules and containers around the same tensors, or with `clone` around copies. Much quicker than deepcopy.

    `done` has each copy by its original's id, and may start with replacements.
    """
    if id(value) in done:
        return done[id(value)]
    kind = type(value)
    if isinstance(value, torch.nn.Module):
        made = done[id(value)] = object.__new__(kind)
        vars(made).update(vars(value))
        vars(made).update({key: copied(vars(value)[key], done, clone=clone) for key in vars(value).keys() - _SHARED})
    elif isinstance(value, dict) and kind.__module__ in ("builtins", "collections"):
        made = done[id(value)] = value.copy()
        for key, item in value.items():
            made[key] = copied(item, done, clone=clone)
    elif kind in (list, tuple, set):
        made = kind(copied(item, done, clone=clone) for item in value)
    elif clone and isinstance(value, torch.Tensor):
        made = value.detach().clone()
        made = done[id(value)] = torch.nn.Parameter(made, False) if kind is torch.nn.Parameter else made
    else:
        made = value
    return made
