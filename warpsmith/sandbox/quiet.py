"""Pausing compilers while latency is sampled.

Even from other cores they slow the host's side of a call by half, through the caches and memory that all cores share.
"""

import contextlib
import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

_QUIET = "quiet"


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextlib.contextmanager
def _holding(path: Path) -> Iterator[None]:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, number)
        os.kill(group, signal.SIGCONT)  # its leader must stay awake, to end the group if the controller dies


@contextlib.contextmanager
def pausable(registry: Path, group: int) -> Iterator[Callable[[], bool]]:
    """List a process group. Call the function often: it pauses or resumes the group, and says if it is paused."""

    def follow() -> bool:
        is_quiet = _is_locked(registry / _QUIET)
        _signal(group, signal.SIGSTOP if is_quiet else signal.SIGCONT)
        return is_quiet

    try:
        with _holding(registry / str(group)):
            follow()
            yield follow
    finally:
        (registry / str(group)).unlink(missing_ok=True)


@contextlib.contextmanager
def quiet(registry: Path) -> Iterator[None]:
    """Each group resumes by itself once nobody holds this, so a judge that dies leaves none paused."""
    with _holding(registry / _QUIET):
        for path in registry.iterdir():
            if path.name.isdigit() and _is_locked(path):  # an unlocked one is a dead controller's, and its id is free
                _signal(int(path.name), signal.SIGSTOP)
        yield
