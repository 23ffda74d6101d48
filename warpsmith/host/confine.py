"""Confinement without root: Landlock for files and signals, seccomp for sockets and process groups, and rlimits.

Run as a script, this file confines one command and sees that all it started ends with it. That happens for every
compiler call, so it imports only what the interpreter loads at once, and nothing from Warpsmith.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would load enum and double our start-up time
import ctypes
import os
import resource
import struct
import sys

MAX_WRITE_BYTES = 4 << 30
MAX_TASKS = 2048

_libc = ctypes.CDLL(None, use_errno=True)
_WAKING = {_signal.SIGCHLD, _signal.SIGCONT, _signal.SIGTERM}
_PR_SET_PDEATHSIG, _PR_GET_SECCOMP, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 21, 22, 38
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14

# By machine: the audit architecture, the number of socket(), the calls that fail and the calls that do nothing.
# These fail: connect, io_uring_setup, ptrace, process_vm_readv and _writev.
# These report success and do nothing, since ninja and linkers stop if they fail: setpgid and setsid, with which a
# process would leave the group that is killed, and the chmod and chown families, which Landlock does not cover.
_SYSCALLS = {
    "x86_64": (0xC000003E, 41, (42, 425, 101, 310, 311), (109, 112, 90, 91, 92, 93, 94, 260, 268, 452)),
    "aarch64": (0xC00000B7, 198, (203, 425, 117, 270, 271), (154, 157, 52, 53, 54, 55, 452)),
}
# By machine: the calls that open a file, each with the position of its flags, and the number of truncate().
_TRUNCATING = {"x86_64": ({2: 1, 257: 2}, 76), "aarch64": ({56: 2}, 45)}
_OPENAT2 = 437
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _ANSWER = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _SUCCEED, _REFUSE, _UNKNOWN_CALL = 0x7FFF0000, 0x00050000, 0x00050001, 0x00050026


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_abi() -> int:
    return max(0, int(_libc.syscall(_LANDLOCK_CREATE, None, ctypes.c_size_t(0), 1)))


def has_seccomp() -> bool:
    return os.uname().machine in _SYSCALLS and _libc.prctl(_PR_GET_SECCOMP, 0, 0, 0, 0) >= 0


GUARD_NEEDS = {
    "files": "Linux 5.13 with Landlock",
    "network": "seccomp on x86-64 or Arm",
    "process tree": "seccomp on x86-64 or Arm",
    "signals": "Linux 6.12 with Landlock",
}


def guards() -> dict[str, bool]:
    """Which guards this kernel offers."""
    return {
        "files": landlock_abi() >= 1,
        "network": has_seccomp(),
        "process tree": has_seccomp(),
        "signals": landlock_abi() >= 6,
    }


def die_with_parent(parent: int) -> None:
    """`parent` is the id of the process that started this one. If that has died already, Linux sends no signal."""
    _libc.prctl(_PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), _signal.SIGKILL)


def _restrict_files(read: list[str], write: list[str]) -> None:
    abi = landlock_abi()
    if not abi:
        return
    handled = (1 << (12 + min(abi, 3))) - 1
    signals = 2 if abi >= 6 else 0
    attributes = struct.pack("QQQ", handled, 0, signals)
    ruleset = _check(_libc.syscall(_LANDLOCK_CREATE, attributes, ctypes.c_size_t(len(attributes)), 0))
    for paths, access in ((read, _EXECUTE | _READ_FILE | _READ_DIR), (write, handled)):
        for path in paths:
            try:
                descriptor = os.open(path, os.O_PATH | os.O_CLOEXEC)
            except OSError:
                continue
            allowed = access if os.path.isdir(path) else access & (_EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE)
            _check(_libc.syscall(_LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0))
            os.close(descriptor)
    _check(_libc.syscall(_LANDLOCK_RESTRICT, ruleset, 0))
    os.close(ruleset)


def _against_truncation() -> list[tuple[int, int, int, int]]:
    """Before its third version, Landlock lets truncate() empty any file, and O_TRUNC any that may be read."""
    opening, truncate = _TRUNCATING[os.uname().machine]
    program = [(_IF_EQUAL, 0, 1, truncate), (_ANSWER, 0, 0, _REFUSE)]
    program += [(_IF_EQUAL, 0, 1, _OPENAT2), (_ANSWER, 0, 0, _UNKNOWN_CALL)]  # its flags are out of a filter's sight
    for call, position in opening.items():
        program += [(_IF_EQUAL, 0, 6, call), (_LOAD, 0, 0, 16 + 8 * position), (_AND, 0, 0, os.O_ACCMODE | os.O_TRUNC)]
        program += [(_IF_EQUAL, 1, 0, os.O_TRUNC), (_IF_EQUAL, 0, 1, os.O_ACCMODE | os.O_TRUNC)]
        program += [(_ANSWER, 0, 0, _REFUSE), (_ANSWER, 0, 0, _ALLOW)]
    return program


def _restrict_calls() -> None:
    if not has_seccomp():
        return
    architecture, socket, refused, ignored = _SYSCALLS[os.uname().machine]
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), (_ANSWER, 0, 0, _REFUSE), (_LOAD, 0, 0, 0)]
    program += [(_IF_AT_LEAST, 0, 1, 0x40000000), (_ANSWER, 0, 0, _REFUSE)]  # the x32 numbering of the same calls
    for calls, result in ((refused, _REFUSE), (ignored, _SUCCEED)):
        for call in calls:
            program += [(_IF_EQUAL, 0, 1, call), (_ANSWER, 0, 0, result)]
    if 0 < landlock_abi() < 3:
        program += _against_truncation()
    af_unix = 1  # the CUDA driver opens one of these
    program += [(_IF_EQUAL, 0, 3, socket), (_LOAD, 0, 0, 16), (_IF_EQUAL, 1, 0, af_unix), (_ANSWER, 0, 0, _REFUSE)]
    program += [(_ANSWER, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _check(_libc.prctl(_PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0))


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def confine(read: list[str], write: list[str], memory: int) -> None:
    """Bind this thread and all that it starts, for good. A `memory` of 0 sets no limit on the heap."""
    try:
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
    except OSError:  # /proc is read-only in some containers, and for a process that is confined already
        pass
    with open("/proc/loadavg") as load:
        running = int(load.read().split()[3].split("/")[1])
    _lower(resource.RLIMIT_NPROC, running + MAX_TASKS)
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, MAX_WRITE_BYTES)
    if memory:
        _lower(resource.RLIMIT_DATA, memory)
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _restrict_files(read, write)
    _restrict_calls()
    # Root keeps its user id but not its capabilities, with which it could read another process's environment.
    _libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24))


def _watch(child: int, parent: int) -> None:
    """Exit when the child does, with its code. Kill the whole group if the parent dies first, or SIGTERM comes."""
    # Of the signals that can be caught, only SIGCONT wakes this process while a judge has paused the group.
    _libc.prctl(_PR_SET_PDEATHSIG, _signal.SIGCONT, 0, 0, 0)
    while os.getppid() == parent:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            if code == -_signal.SIGKILL:  # what it had started would keep the output open
                break
            os._exit(code if code >= 0 else 128 - code)
        if _signal.sigwait(_WAKING) == _signal.SIGTERM:
            break
    os.killpg(0, _signal.SIGKILL)


def _supervise(controller: str, memory: str, read: str, write: str, *command: str) -> None:
    """Run the command confined in this process group, which ends with the controller."""
    mask, parent = _signal.pthread_sigmask(_signal.SIG_BLOCK, _WAKING), int(controller)
    for _ in range(2):  # Ray kills the children of a worker that it ends, which leaves the second to kill the group
        supervisor = os.getpid()
        if child := os.fork():
            _watch(child, parent)  # it never returns
        parent = supervisor
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    os.nice(19)
    confine(read.split("\n"), write.split("\n"), int(memory))
    os.execvp(command[0], command)


if __name__ == "__main__":
    _supervise(*sys.argv[1:])
