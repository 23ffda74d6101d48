"""A confined command ends with its controller, whenever and however that dies."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest
from waiting import eventually, running

from warpsmith.host.quiet import quiet

CONTROLLER = """import os, pathlib, subprocess, sys
from warpsmith.host.jail import Jail
{before}
here = pathlib.Path.cwd()
Jail(registry=here).run(["sleep", "1000." + os.environ["MARKER"]], here, timeout=1000)"""

# The launcher is held back until the controller has gone.
DIES_AT_ONCE = """def start(command, start=subprocess.Popen, **options):
    start(["sh", "-c", 'while [ ! -e go ]; do sleep 0.01; done; exec "$@"', "sh", *command], **options)
    os._exit(0)
subprocess.Popen = start"""


@pytest.fixture
def marker():
    yield (marker := str(uuid.uuid4().int))
    for pid in running(marker):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def start_controller(folder, marker, before=""):
    command = [sys.executable, "-c", CONTROLLER.format(before=before)]
    return subprocess.Popen(command, cwd=folder, env=os.environ | {"MARKER": marker})


@pytest.mark.parametrize("is_paused", [False, True], ids=["running", "paused"])
@pytest.mark.parametrize("with_children", [False, True], ids=["alone", "with its children, as Ray does it"])
def test_a_command_ends_when_its_controller_is_killed(tmp_path, marker, is_paused, with_children):
    with start_controller(tmp_path, marker) as controller, contextlib.ExitStack() as stack:
        stack.callback(controller.kill)
        (command,) = eventually(
            lambda: [found for found in psutil.Process(controller.pid).children(True) if found.name() == "sleep"]
        )
        if is_paused:
            stack.enter_context(quiet(tmp_path))
            eventually(lambda: command.status() == command.parent().status() == psutil.STATUS_STOPPED)
        controller.send_signal(signal.SIGSTOP)  # or it would clean up for itself
        eventually(lambda: psutil.Process(controller.pid).status() == psutil.STATUS_STOPPED)
        for child in psutil.Process(controller.pid).children() if with_children else []:
            child.kill()
        controller.kill()
        eventually(lambda: not running(marker))


def test_a_command_ends_when_its_controller_died_before_it_began(tmp_path, marker):
    assert start_controller(tmp_path, marker, DIES_AT_ONCE).wait() == 0
    eventually(lambda: running(marker))
    (tmp_path / "go").touch()
    eventually(lambda: not running(marker))


def test_a_python_child_ends_if_it_asks_too_late_to_die_with_its_parent():
    script = "import sys; from warpsmith.host.confine import die_with_parent; die_with_parent(int(sys.argv[1]))"
    with subprocess.Popen(["true"]) as gone:
        pass
    codes = [subprocess.call([sys.executable, "-c", script, str(parent)]) for parent in (os.getpid(), gone.pid)]
    assert codes == [0, -signal.SIGKILL]
