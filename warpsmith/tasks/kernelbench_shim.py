"""Some KernelBench tasks import `default_device` from that package. Exports carry a copy of this stand-in."""

import sys
import types

import torch


def install(device: torch.device) -> None:
    package, module = types.ModuleType("kernelbench"), types.ModuleType("kernelbench.distributed_collectives")
    vars(module)["default_device"] = lambda: device
    vars(package).update(distributed_collectives=module, __path__=[])
    sys.modules.setdefault(package.__name__, package)
    sys.modules.setdefault(module.__name__, module)
