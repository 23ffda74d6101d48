"""What a confined process may see, and running one command under those terms."""

import contextlib
import glob
import os
import select
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from warpsmith.errors import InfraError
from warpsmith.host import cancellation, cgroups, confine
from warpsmith.host.forking import NO_FORK
from warpsmith.host.quiet import pausable

MAX_OUTPUT_BYTES = 16 << 20
PACKAGE = Path(__file__).resolve().parents[1]
DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom", "/dev/random")

_GPU_FILES = "/dev/nvidia*"
_POLL_SECONDS = 0.03
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix", "/proc", "/sys")
_INHERITED = (
    *("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CC", "CXX", "CUDA_HOME", "CUDA_PATH"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "OMP_NUM_THREADS"),
)
_FIXED = {
    "LC_ALL": "C",
    "PYTHONUTF8": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # A folder that does not exist bypasses MPS. Under it, one candidate's fault would end its other clients' work.
    "CUDA_MPS_PIPE_DIRECTORY": "/nonexistent",
}


def scrubbed_environment() -> dict[str, str]:
    """The few variables that tools need. Keys and tokens are left behind because they are not on the list."""
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    path = os.pathsep.join([sysconfig.get_path("scripts"), kept.get("PATH", os.defpath)])
    if quota := cgroups.cpu_quota():  # torch would start a thread for each core, and all would be throttled
        kept.setdefault("OMP_NUM_THREADS", str(quota))
    return {**kept, "PATH": path, **_FIXED}


def default_memory() -> int:
    return cgroups.memory_bytes() * 3 // 4


@cache
def _gpu_files() -> list[str]:
    """Listed once, since a process that confines itself a second time can no longer list /dev."""
    return glob.glob(_GPU_FILES)


def confine_to(folder: Path, device: str, readable: list[str], memory: int) -> None:
    """Confine this process, which is going to run torch on that kind of device, and have it work in `folder`."""
    os.chdir(folder)
    os.environ.update(dict.fromkeys(("HOME", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME"), str(folder)))
    tempfile.tempdir = str(folder)  # an import may have looked it up already
    writable = [str(folder), *DEVICES]
    if device == "cuda":
        # The driver names its threads through /proc, and will not start if it cannot.
        writable += [*_gpu_files(), "/dev/dxg", "/proc/self/task"]
    # The driver reserves far more address space than it uses, so on a GPU a watch on the memory must do.
    confine.confine(readable, writable, 0 if device == "cuda" else memory)


def _around(root: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """Cover `root` except for the hidden paths in it. Landlock can only allow, so their siblings are listed."""
    if any(root == path or str(root).startswith(f"{path}-") for path in hidden):  # SQLite's -wal and -shm too
        return
    if not any(path.is_relative_to(root) for path in hidden):
        yield root
        return
    with contextlib.suppress(OSError):
        for child in root.iterdir():
            if not child.is_symlink():
                yield from _around(child, hidden)


@dataclass(frozen=True)
class Jail:
    """`readable` adds to the system's and Python's folders; `hidden` and the home folder are cut out of them all.

    Commands run on `cores`, and are listed in `registry` for a judge to pause. They stop once `is_cancelled`,
    whichever thread runs them.
    """

    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    memory: int = field(default_factory=default_memory)
    cores: frozenset[int] = frozenset()
    registry: Path | None = None
    is_cancelled: cancellation.IsCancelled = field(default=cancellation.never, compare=False)

    def read_paths(self, extra: Iterable[Path] = ()) -> list[str]:
        python = [sys.prefix, sys.base_prefix, *site.getsitepackages(), site.getusersitepackages(), str(PACKAGE)]
        search = [entry for name in ("PYTHONPATH", "LD_LIBRARY_PATH") for entry in os.getenv(name, "").split(":")]
        roots: list[str | Path] = [*_SYSTEM, *python, *filter(os.path.isabs, search), *self.readable, *extra]
        hidden = [path.resolve() for path in (Path.home(), *self.hidden) if path != Path("/")]
        return list(dict.fromkeys(str(path) for root in roots for path in _around(Path(root).resolve(), hidden)))

    def run(
        self,
        command: Sequence[str | Path],
        folder: Path,
        *,
        timeout: float,
        read: Iterable[Path] = (),
        env: Mapping[str, str] | None = None,
        stop_if: Callable[[bytearray], bool] | None = None,
    ) -> "Finished":
        """Run `command` in `folder`, the only place where it may write."""
        policy = [str(self.memory), "\n".join(self.read_paths(read)), "\n".join([str(folder), *DEVICES])]
        launcher = [sys.executable, "-I", "-S", confine.__file__, str(os.getpid()), *policy]
        return run_group([*launcher, *command], folder, timeout=timeout, env=env, stop_if=stop_if, jail=self)


@dataclass(frozen=True)
class Finished:
    """`code` is None if the command was stopped: for time, for too much output, or by `stop_if`."""

    code: int | None
    output: str


def run_group(
    command: Sequence[str | Path],
    folder: Path,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stop_if: Callable[[bytearray], bool] | None = None,
    jail: Jail | None = None,
) -> Finished:
    """Run a command in a process group of its own, none of which outlives this call.

    `stop_if` is shown the output so far whenever the command has been silent for a moment.
    """
    env = {**scrubbed_environment(), "HOME": str(folder), "TMPDIR": str(folder), **(env or {})}
    try:
        with NO_FORK:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
    except OSError as error:
        raise InfraError(f"cannot start {command[0]}: {error}") from error
    assert process.stdout
    poll = select.poll()  # select() takes no descriptor above 1023, and a trainer may have that many open
    poll.register(process.stdout, select.POLLIN)
    output, deadline, stopped = bytearray(), time.monotonic() + timeout, True
    with (
        process,
        contextlib.ExitStack() as stack,
        cancellation.under(jail.is_cancelled if jail else cancellation.never),
    ):
        try:
            if jail and jail.cores:
                os.sched_setaffinity(process.pid, jail.cores)
            is_paused = stack.enter_context(pausable(jail.registry, process.pid)) if jail and jail.registry else None
            while time.monotonic() < deadline and len(output) < MAX_OUTPUT_BYTES:
                cancellation.check()
                if poll.poll(1000 * _POLL_SECONDS):
                    data = os.read(process.stdout.fileno(), 1 << 16)
                    output += data
                    if not data:
                        stopped = False
                        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
                        break
                elif is_paused and is_paused():
                    deadline += _POLL_SECONDS
                elif stop_if and stop_if(output):
                    break
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return Finished(None if stopped else process.returncode, output.decode(errors="replace"))


def remove_tree(folder: Path) -> None:
    """Remove a folder in which untrusted code has worked, and may have made subfolders without permissions."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)
