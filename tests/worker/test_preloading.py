"""What workers inherit from the fork server."""

import subprocess
import sys
import uuid

from samples import SQUARE, on_any_device

from warpsmith.records import Status

WATCHED = """
import os, torch
from unittest import mock
from warpsmith.worker import preloading

torch.cuda._device_count_nvml = lambda: 1
with mock.patch("torch._C._cuda_getDeviceCount") as count, mock.patch("torch.cuda._lazy_init") as start:
    for need in preloading.Preload:
        preloading.preload(need)
from torch._inductor import config
print(count.called, start.called, len(os.listdir("/proc/self/task")), config.cpp_cache_precompile_headers)
"""


def test_preloading_starts_neither_cuda_nor_a_thread(monkeypatch):
    for name in ("PYTORCH_NVML_BASED_CUDA_CHECK", "TORCHINDUCTOR_COMPILE_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    assert subprocess.check_output([sys.executable, "-c", WATCHED], text=True) == "False False 1 False\n"


def test_workers_inherit_the_compiler_that_a_baseline_needed(sandbox, rules):
    task = SQUARE.model_copy(update={"source": f"{SQUARE.source}# {uuid.uuid4()}\n"})
    (compiled,) = sandbox.describe(task, rules.model_copy(update={"baselines": ("compile",)})).baselines
    assert compiled.timing, compiled.note
    verdict = sandbox.evaluate(task, on_any_device("import sys; sys.modules['torch._inductor.compile_fx']"), rules)
    assert verdict.status is Status.CORRECT, verdict.message
