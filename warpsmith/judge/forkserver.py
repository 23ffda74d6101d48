"""The warm parent of a judge and of all its workers: torch is imported, CUDA is untouched, and no task runs here.

It outlives them all, and ends them all when the judge dies, the controller dies or it is sent SIGTERM.
"""

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from warpsmith.host import children
from warpsmith.host.confine import die_with_parent
from warpsmith.worker.preloading import Preload, preload

_WATCH_SECONDS = 0.2
_SIGNALS = {b"kill": signal.SIGKILL, b"pause": signal.SIGSTOP, b"resume": signal.SIGCONT}


class ForkServer:
    """The judge's end. Signals go through the server too, since a confined judge may send none."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def _ask(self, verb: bytes, number: int = 0, descriptors: Sequence[int] = ()) -> int:
        try:
            socket.send_fds(self._channel, [b"%b %d" % (verb, number)], descriptors)
            return 0 if verb == b"preload" else int(self._channel.recv(32))
        except (OSError, ValueError):
            os._exit(1)  # the server has died, and this process is about to be killed with it

    def preload(self, need: Preload) -> None:
        """It gets no answer, so the judge goes on meanwhile."""
        self._ask(b"preload", need)

    def catch_up(self) -> None:
        """Wait until the server has done all preloads that were asked for."""
        self._ask(b"catch-up")

    def fork(self, descriptors: Sequence[int]) -> int:
        return self._ask(b"fork", descriptors=descriptors)

    def signal(self, pid: int, number: int) -> None:
        """Kill, stop or continue a worker and all that it has started."""
        self._ask(next(verb for verb, known in _SIGNALS.items() if known == number), pid)

    def reap(self, pid: int) -> int:
        """Kill a worker with all that it started, and return its exit code."""
        return self._ask(b"reap", pid)


def _spawn(life: Callable[[], object], *unwanted: socket.socket) -> int:
    """A child that leads a process group of its own."""
    server = os.getpid()
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()
        die_with_parent(server)
        for channel in unwanted:
            channel.close()
        life()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)


def _reap(pid: int) -> int:
    children.kill_tree(pid)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Overseer:
    """The server's end. It forks the judge at once. A worker is given the descriptors that the judge sent."""

    def __init__(self, judge: Callable[[ForkServer], object], worker: Callable[..., object]) -> None:
        self._worker, self._workers, self._is_stopped = worker, set[int](), False
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        children.adopt_orphans()
        gc.freeze()
        with theirs:
            self._judge = _spawn(lambda: judge(ForkServer(theirs)), self._channel)
        self._channel.settimeout(_WATCH_SECONDS)

    def _become_worker(self, log: int, *descriptors: int) -> None:
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        self._worker(*descriptors)

    def _answer(self, request: bytes, descriptors: Sequence[int]) -> int | None:
        verb, number = request.split()
        if verb == b"preload":
            preload(int(number))
            return None
        if verb == b"catch-up":
            return 0
        if verb == b"fork":
            self._workers.add(pid := _spawn(lambda: self._become_worker(*descriptors), self._channel))
            return pid
        if (pid := int(number)) not in self._workers:
            raise ValueError(f"the judge named process {pid}, which is not one of its workers")
        if verb == b"reap":
            self._workers.remove(pid)
            return _reap(pid)
        if verb == b"kill":
            children.kill_tree(pid)
        else:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, _SIGNALS[verb])
        return 0

    def _serve(self, watch: Callable[[int], None]) -> None:
        """Returns when the judge has gone, or after `stop`."""
        while not self._is_stopped and not os.waitid(os.P_PID, self._judge, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            children.reap_orphans({self._judge, *self._workers})
            watch(self._judge)
            try:
                request, descriptors, _, _ = socket.recv_fds(self._channel, 32, 8)
                if not request:
                    return
                answer = self._answer(request, descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)
                if answer is not None:
                    self._channel.send(b"%d" % answer)
            except TimeoutError:
                continue
            except ConnectionError:
                return

    def stop(self) -> None:
        self._is_stopped = True
        self._channel.shutdown(socket.SHUT_RDWR)

    def run(self, watch: Callable[[int], None]) -> NoReturn:
        """Exit as the judge did, a signal being 128 plus its number.

        `watch` is called several times a second with the judge's id, and ends everything by raising.
        """
        code = 1
        try:
            signal.signal(signal.SIGTERM, lambda *_: self.stop())
            self._serve(watch)
            code = -signal.SIGTERM if self._is_stopped else _reap(self._judge)
        except Exception as error:
            print(error, file=sys.stderr, flush=True)
        finally:
            children.kill_descendants()
            os._exit(code if code >= 0 else 128 - code)
