import fcntl
import time
from unittest import mock

import pytest
import torch

from warpsmith.capturing.regions.sharing import Sharing
from warpsmith.host.device_lock import DeviceLock


def others_may(path):
    """What another process could do on the device now."""
    with path.open() as file:
        for mode, name in ((fcntl.LOCK_EX, "time"), (fcntl.LOCK_SH, "work")):
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return name
    return "wait"


def test_others_time_while_the_model_compiles_and_not_while_it_runs(tmp_path):
    path, seen = tmp_path / "gpu.lock", []
    sharing = Sharing(DeviceLock(path))

    def backend(module, inputs):
        seen.append(others_may(path))
        return lambda *args: seen.append(others_may(path)) or module(*args)

    torch.compiler.reset()
    compiled = torch.compile(lambda x: x + 1, backend=backend, dynamic=False)
    with sharing.working():
        compiled(torch.ones(2))
        with sharing.staying():
            compiled(torch.ones(3))
        with sharing.alone():
            compiled(torch.ones(4))
        seen.append(others_may(path))
    compiled(torch.ones(5))
    assert seen == ["time", "work", "work", "work", "wait", "wait", "work", "time", "time"]


def test_an_interrupt_while_it_waits_to_come_back_arrives_and_leaves_the_compiler_usable():
    lock = mock.Mock(share=mock.Mock(side_effect=[None, KeyboardInterrupt]))
    torch.compiler.reset()
    with pytest.raises(KeyboardInterrupt), Sharing(lock).working():
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
        for _ in range(1000):
            time.sleep(0.01)
    torch.compiler.reset()
    assert torch.compile(lambda x: x + 2, backend="eager")(torch.ones(1)) == 3
