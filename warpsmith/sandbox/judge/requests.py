"""What the controller and a judge say to each other. The controller imports this, so it must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from warpsmith.records import Rules, Task
from warpsmith.sandbox.build.spec import Built
from warpsmith.sandbox.cache import Cache
from warpsmith.sandbox.devices import Device
from warpsmith.sandbox.jail import Jail


@dataclass(frozen=True)
class Setup:
    """`memory` caps what the judge and a worker hold on the device together; 0 means all that it has."""

    device: Device
    cache: Cache
    jail: Jail
    timing_cores: tuple[int, int] | None
    runtime: Path
    compiler: str
    toolchain_folders: tuple[Path, ...]
    sanitizer: Path | None
    profiler: Path | None
    memory: int


@dataclass(frozen=True)
class Request:
    """`skip` names variations that have killed a judge or broken the reference before."""

    task: Task
    rules: Rules
    skip: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Describe(Request):
    """Answered with a TaskReport."""

    with_baselines: bool
    with_signature: bool = False


@dataclass(frozen=True, kw_only=True)
class Evaluate(Request):
    """Answered with a Verdict, or with a Spec that must be built first."""

    source: str
    builds: Mapping[str, Built]


@dataclass(frozen=True, kw_only=True)
class Certify(Evaluate):
    """Answered with a Certificate, or with a Spec that must be built first."""


@dataclass(frozen=True, kw_only=True)
class TestPackage(Evaluate):
    """The source is an export's bundle. Answered with an Inspection, a Verdict that says why not, or a Spec."""


@dataclass(frozen=True, kw_only=True)
class Profile(Evaluate):
    """Answered likewise."""


@dataclass(frozen=True)
class Stage:
    """Sent on the way, so that a judge's death can be explained: the variation that it probes, or "" when done."""

    variation: str
