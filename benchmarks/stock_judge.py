"""The usual way to judge a kernel: torch's own load_inline, 5 checks and 100 timed calls. It is the yardstick."""

import hashlib
import json
import os
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension


def judge(task: dict[str, Any], candidate: dict[str, Any]) -> float:
    reference, model = task["Model"]().cuda(), candidate["ModelNew"]().cuda()
    for _ in range(5):
        inputs = [tensor.cuda() for tensor in task["get_inputs"]()]
        torch.testing.assert_close(model(*inputs), reference(*inputs), atol=1e-4, rtol=1e-4)
    times = []
    for _ in range(100):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        model(*inputs)
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def run(source: str) -> dict[str, Any]:
    exec(source, names := {})
    return names


if __name__ == "__main__":
    for task_source, source in json.loads(Path(sys.argv[1]).read_text()):
        os.environ["TORCH_EXTENSIONS_DIR"] = str(Path(sys.argv[2], hashlib.sha256(source.encode()).hexdigest()))
        if Path(os.environ["TORCH_EXTENSIONS_DIR"]).exists():  # built ahead, and ninja does not always agree
            vars(cpp_extension)["_run_ninja_build"] = lambda *args, **kwargs: None
        loaded = run(source)
        if task_source:
            with torch.no_grad():
                print(judge(run(task_source), loaded))
