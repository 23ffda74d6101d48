"""JudgePool that share a device."""

import fcntl
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import SQUARE
from waiting import eventually

from warpsmith.host.device_lock import DeviceLock
from warpsmith.host.devices import Device, choose_devices
from warpsmith.sandbox.local import default_judges

# Its baseline's worker loads until it is told to stop, as one does that runs torch.compile.
SLOW_TO_LOAD = """
import os, time
while os.getcwd() == os.environ.get("TRITON_HOME") and not os.path.exists("stop"):
    with open({name!r}, "a") as file:
        file.write(".")
    time.sleep(0.01)
"""


def test_one_who_times_has_the_device_alone(tmp_path):
    present, clashes, lock = set(), [], threading.Lock()

    def judge(number):
        device_lock = DeviceLock(tmp_path / "gpu.lock")
        for _ in range(20):
            device_lock.share()
            with lock:
                present.add(number)
            time.sleep(0.001)
            present.discard(number)
            with device_lock.alone():
                present.add(number)
                time.sleep(0.001)
                clashes.append(present != {number})
                present.discard(number)
            device_lock.leave()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(judge, range(4)))
    assert clashes == [False] * 80


def has_queue(folder):
    with (folder / "gpu.door").open() as door:
        try:
            fcntl.flock(door, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_the_background_goes_on_until_nothing_else_keeps_one_from_timing(tmp_path):
    compiling, checking, timing = (DeviceLock(tmp_path / "gpu.lock") for _ in range(3))
    compiling.share()
    compiling.to_background()
    checking.share()
    with ThreadPoolExecutor() as threads:
        alone = threads.submit(timing.stay_alone)
        try:
            eventually(lambda: has_queue(tmp_path))
            assert not compiling.must_pause(after=0)
            compiling.share()  # it has kept its place, or this would wait for the timing
            compiling.to_background()
            checking.leave()
            eventually(lambda: compiling.must_pause(after=0))
            assert not alone.done() and not compiling.must_pause(after=1000)
        finally:
            checking.leave()
            compiling.leave()
    alone.result()


def test_all_who_are_inside_time_before_a_newcomer_enters(tmp_path):
    first, second, newcomer = (DeviceLock(tmp_path / "gpu.lock") for _ in range(3))
    order = []

    def measure(device_lock):
        with device_lock.alone():
            order.append("timed")
        device_lock.leave()

    def enter():
        newcomer.share()
        order.append("entered")
        newcomer.leave()

    first.share()
    second.share()
    with ThreadPoolExecutor() as threads:
        threads.submit(measure, first)
        eventually(lambda: has_queue(tmp_path))
        threads.submit(enter)
        time.sleep(0.2)
        with second.alone():
            order.append("timed")
        second.leave()
    assert order == ["timed", "timed", "entered"]


def test_a_baseline_that_is_compiling_stands_still_for_one_who_times(sandbox, rules, compiler):
    name = uuid.uuid4().hex
    task = SQUARE.model_copy(update={"source": SQUARE.source + SLOW_TO_LOAD.format(name=name)})
    device_lock = DeviceLock(choose_devices(None)[0].lock(compiler.cache.root))

    def beats_while_alone():
        with device_lock.alone():
            before = beats.read_text()
            time.sleep(0.3)
            after = beats.read_text()
        device_lock.leave()
        return before, after

    with ThreadPoolExecutor() as threads:
        report = threads.submit(sandbox.describe, task, rules)
        (beats,) = eventually(lambda: list(compiler.cache.root.glob(f"work/*/{name}")))
        try:
            before, after = threads.submit(beats_while_alone).result(timeout=300)
            assert before == after
            eventually(lambda: beats.read_text() != after)
        finally:
            beats.with_name("stop").touch()
    (eager,) = report.result().baselines
    assert eager.timing, eager.note


@pytest.mark.parametrize(
    ("gibibytes", "gpus", "builders", "judges"),
    [(79, 1, 12, 4), (139, 1, 60, 4), (39, 1, 12, 2), (23, 1, 12, 1), (8, 1, 12, 1), (79, 2, 12, 3), (79, 1, 1, 1)],
)
def test_a_gpu_gets_as_many_judges_as_its_memory_and_the_cores_can_serve(gibibytes, gpus, builders, judges):
    assert default_judges([Device("cuda", "a GPU", memory=gibibytes << 30)] * gpus, builders) == judges
