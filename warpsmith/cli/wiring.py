"""From settings to a store, a sandbox and a display."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import typer

from warpsmith.cli.settings import Judging, parse_size
from warpsmith.db.store import Store
from warpsmith.errors import SetupError
from warpsmith.records import Attempt, Rules, Status
from warpsmith.report.progress import Progress
from warpsmith.sandbox import confine
from warpsmith.sandbox.devices import choose_devices
from warpsmith.sandbox.languages import languages
from warpsmith.sandbox.local import LocalBackend
from warpsmith.sandbox.pipeline import Backend, Pipeline

if TYPE_CHECKING:
    from warpsmith.agent.tools import Toolbox

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Workshop:
    store: Store
    sandbox: Pipeline
    progress: Progress

    @property
    def kind(self) -> str:
        return self.sandbox.backend.kind


def open_backend(settings: Judging, store: Store, device: str | None = None) -> Backend:
    options = settings.options(
        memory=parse_size(settings.memory, "--memory"),
        judges=settings.judges,
        hidden=(store.file,) if store.file else (),
    )
    if settings.ray:
        from warpsmith.sandbox.cluster import connect

        return connect(settings.ray, settings.device or device, options)
    return LocalBackend(choose_devices(settings.device or device), options)


@contextlib.contextmanager
def workshop(settings: Judging, store: Store | None = None, device: str | None = None) -> Iterator[Workshop]:
    """`device` applies if the user named none."""
    store = store or Store(settings.db)
    with contextlib.closing(store), contextlib.closing(Pipeline(open_backend(settings, store, device))) as sandbox:
        settings.rules(sandbox.backend.kind)  # refuse a bad one before anything slow
        with Progress() as progress:
            if missing := [name for name, present in confine.guards().items() if not present]:
                progress.notice(None, f"warning: this kernel cannot confine a candidate's {', '.join(missing)}")
            yield Workshop(store, sandbox, progress)


def prepare(shop: Workshop, jobs: int) -> None:
    shop.sandbox.backend.prepare(jobs, lambda text: shop.progress.notice(None, text))


def toolbox(shop: Workshop, rules: Rules, origin: str) -> "Toolbox":
    from warpsmith.agent.tools import Toolbox

    if not isinstance(shop.sandbox.backend, LocalBackend):
        raise SetupError("the tools work on this machine only; leave out --ray")
    return Toolbox(shop.sandbox.backend, shop.store, rules, shop.progress, origin)


def kind_of(attempt: Attempt) -> str | None:
    """The kind of device that a stored attempt was written for."""
    rules = attempt.verdict.rules if attempt.verdict else None
    return languages()[rules.language].device if rules and rules.language in languages() else None


def side_by_side(work: Callable[[T], R], items: Iterable[T], width: int) -> Iterator[R]:
    """Results in order. After an error or Ctrl-C nothing further starts, and nothing is waited for."""
    threads = ThreadPoolExecutor(width)
    try:
        yield from threads.map(work, items)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def exit_for(statuses: Iterable[Status]) -> typer.Exit:
    codes = [0 if status is Status.CORRECT else 2 if status.blameless else 1 for status in statuses]
    return typer.Exit(max(codes, default=0))
