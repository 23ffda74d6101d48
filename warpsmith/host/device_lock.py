"""A reader-writer lock on a device, among all Warpsmith processes on the machine."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

_BACKGROUND = -1


def _open(path: Path) -> int:
    """For writing if we may, since NFS grants an exclusive lock to no other descriptor."""
    try:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)  # /tmp refuses O_CREAT on another user's file
    except PermissionError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, 0o644)
        return descriptor


class DeviceLock:
    """Judges hold it shared to load and check, and alone to time. The kernel frees a dead process's locks.

    Work that can be paused runs in the background. It goes on until a writer has the lock, and must then pause.
    """

    def __init__(self, lock: Path) -> None:
        self._lock, self._queue = _open(lock), _open(lock.with_suffix(".door"))
        self._background = _open(lock.with_suffix(".background"))
        self._mode, self._entered = fcntl.LOCK_UN, 0.0
        self._stay_alone = False

    def _try_to_share(self) -> bool:
        """Without joining the queue."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _switch(self, mode: int) -> None:
        if mode == self._mode:
            return
        # Back from the background, it need not queue again unless a writer has the lock.
        is_back = (self._mode, mode) == (_BACKGROUND, fcntl.LOCK_SH) and self._try_to_share()
        fcntl.flock(self._background, fcntl.LOCK_UN)
        if mode == fcntl.LOCK_UN:
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        elif not is_back:
            self._queue_for(mode)
        self._mode, self._entered = mode, time.monotonic()

    def _queue_for(self, mode: int) -> None:
        """Writers wait in the queue together, and a reader passes it only when it is empty.

        So all who are inside time one after another, and then all who wait come in at once. Mixed, each reader would
        run alone.
        """
        is_writer = mode == fcntl.LOCK_EX
        if is_writer:  # it joins the queue before it lets go of the lock, or a new reader could slip in between
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._queue, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        fcntl.flock(self._queue, fcntl.LOCK_SH if is_writer else fcntl.LOCK_EX)
        fcntl.flock(self._lock, mode)
        fcntl.flock(self._queue, fcntl.LOCK_UN)
        if is_writer:  # wait until all background work has paused
            fcntl.flock(self._background, fcntl.LOCK_EX)
            fcntl.flock(self._background, fcntl.LOCK_UN)

    def share(self) -> None:
        self._switch(fcntl.LOCK_EX if self._stay_alone else fcntl.LOCK_SH)

    def stay_alone(self) -> None:
        """Be alone until `leave`, for work that needs the device's whole memory."""
        self._stay_alone = True
        self.share()

    @property
    def is_staying_alone(self) -> bool:
        return self._stay_alone

    def to_background(self) -> None:
        """Turn a shared hold into background work, until the next `share` or `leave`. Ask `must_pause` often."""
        if self._mode == fcntl.LOCK_SH:
            fcntl.flock(self._background, fcntl.LOCK_SH)
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            self._mode = _BACKGROUND

    def must_pause(self, after: float) -> bool:
        """Whether a writer is waiting for the background to pause, once we have had the device for `after` seconds."""
        if self._mode != _BACKGROUND or time.monotonic() - self._entered < after:
            return False
        is_free = self._try_to_share()
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        return not is_free

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self._switch(fcntl.LOCK_EX)
        try:
            yield
        finally:
            if not self._stay_alone:
                fcntl.flock(self._lock, fcntl.LOCK_SH)
                self._mode = fcntl.LOCK_SH

    def leave(self) -> None:
        self._stay_alone = False
        self._switch(fcntl.LOCK_UN)
