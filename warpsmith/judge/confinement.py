"""A judge for a task that is not trusted.

The task runs inside the judge, so nothing that the judge does or says is trusted either. It and its workers are
confined before they read anything, it has a cache of its own, and the controller takes only JSON from it.
"""

import time
from dataclasses import replace
from pathlib import Path

from warpsmith.compiler.cache import Cache
from warpsmith.host import limits
from warpsmith.host.jail import confine_to
from warpsmith.host.renames import copy_where_moves_are_refused
from warpsmith.judge.requests import Setup

_WATCH_SECONDS = 0.2
# Room for the task's baselines, and for few of its candidates' extensions.
_CACHE_BYTES = 4 << 20


class Cell:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder, self._watched = setup, folder, 0.0
        jail = replace(setup.jail, hidden=(*setup.jail.hidden, setup.cache.root))
        self._readable = jail.read_paths([setup.harness.parent, *setup.toolchain_folders])

    def enter(self) -> None:
        """A worker does this before it unpickles its first command, and then confines itself further."""
        confine_to(self._folder, self._setup.device.kind, self._readable, self._setup.jail.memory)

    def enter_as_judge(self) -> Setup:
        """Returns the set-up as it is seen from inside, where what is hidden is already out of reach."""
        self.enter()
        copy_where_moves_are_refused()
        # From in here, a folder with something hidden in it cannot be listed, so its other entries are passed on.
        jail = replace(self._setup.jail, readable=tuple(map(Path, self._readable)), hidden=(), registry=None)
        return replace(self._setup, cache=Cache(self._folder / "cache", _CACHE_BYTES), jail=jail)

    def watch(self, judge: int) -> None:
        """From outside: raise if the judge has passed a limit that holds for a candidate."""
        if time.monotonic() - self._watched >= _WATCH_SECONDS:
            self._watched = time.monotonic()
            if problem := limits.too_much_output(2) or limits.excess(judge, self._folder, self._setup.jail.memory):
                raise RuntimeError(f"the task {problem}")
