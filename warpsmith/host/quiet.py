"""Pausing compilers while latency is sampled.

Even from other cores they slow the host's side of a call by half, through the caches and memory that all cores share.
"""

import contextlib
import fcntl
import os
import signal
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from warpsmith.host.locks import lock_record

_QUIET = "quiet"


def _is_locked(path: Path) -> bool:
    """Asks without taking the lock, which others who ask at that moment would mistake for a holder."""
    try:
        with path.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, lock_record(fcntl.F_WRLCK))
    except FileNotFoundError:
        return False
    return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)


@contextlib.contextmanager
def _holding(path: Path) -> Iterator[None]:
    with path.open("a+b") as file:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock_record(fcntl.F_RDLCK))
        yield


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, number)
        os.kill(group, signal.SIGCONT)  # its leader must stay awake, to end the group if the controller dies


@contextlib.contextmanager
def pausable(registry: Path, group: int) -> Iterator[Callable[[], bool]]:
    """List a process group. Call the function often: it pauses or resumes the group, and says if it is paused."""
    is_quiet = False

    def follow() -> bool:
        nonlocal is_quiet
        was_quiet, is_quiet = is_quiet, _is_locked(registry / _QUIET)
        if not (was_quiet and is_quiet):  # pausing it again could stop a supervisor that has woken to end the group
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
