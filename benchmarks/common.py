"""What the benchmarks share: sources that no cache has seen, and the stock way of judging one."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from warpsmith.compiler import cuda_paths
from warpsmith.compiler.builder import make_compiler
from warpsmith.compiler.stock import torch_arch
from warpsmith.host.devices import DEFAULT_ARCH, choose_devices, cpu, gpus
from warpsmith.host.options import Options
from warpsmith.llm.recorded import SHIPPED, last_source
from warpsmith.records import Rules, Status, Task, VerdictRecord
from warpsmith.sandbox.local import LocalBackend
from warpsmith.sandbox.pipeline import Pipeline
from warpsmith.tasks.resolve import resolve_one

EXAMPLES = ("edge_dot", "index_two_axes", "pairwise_distance", "permute_columns")
RULES = Rules(language="cuda")
RIVALS = Path(__file__).with_name("rivals")
STOCK_JUDGE = Path(__file__).with_name("stock_judge.py")

T = TypeVar("T")


def example(name: str) -> tuple[Task, str]:
    """The task and a model-written kernel for it, with the include that nearly all public candidates have."""
    source = (Path(__file__).with_name("kernels") / f"{name}.py").read_text()
    return resolve_one(name), source.replace("#include", "#include <torch/extension.h>\n#include", 1)


def recorded_winner(task: Task) -> str | None:
    return last_source(SHIPPED / RULES.language / task.name)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |\n", end="", flush=True)  # in one write, since threads print side by side


def _in_body(source: str, head: str, statement: str) -> str:
    return re.sub(rf"({head}[^{{;]*\{{)", rf"\1 {statement}", source, count=1)


def edited(source: str) -> str:
    """The same program with a kernel body that no cache has seen."""
    return _in_body(source, "__global__", f"if (blockIdx.z == {secrets.randbelow(1 << 30) + 1}) return;")


def renewed(source: str) -> str:
    """The same program with device and host code that no cache has seen."""
    return _in_body(edited(source), r"\ntorch::Tensor \w+\(", f"(void){secrets.randbits(60)};")


def broken(source: str, *, on_device: bool) -> str:
    return _in_body(renewed(source), "__global__" if on_device else r"\ntorch::Tensor \w+\(", "int n_ = undeclared;")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def correct(verdict: VerdictRecord) -> VerdictRecord:
    if verdict.status is not Status.CORRECT:
        sys.exit(f"the kernel was judged {verdict.status}: {verdict.message}")
    return verdict


@contextlib.contextmanager
def gpu_sandbox(options: Options | None = None) -> Iterator[Pipeline]:
    with contextlib.closing(Pipeline(LocalBackend(choose_devices("cuda:0"), options or Options()))) as sandbox:
        yield sandbox


def stock(pairs: Sequence[tuple[Task | None, str]], folder: Path) -> subprocess.CompletedProcess[str]:
    """Run stock_judge.py in a new process on each task and source; without a task it only builds."""
    compiler = make_compiler(Options())
    env = os.environ | cuda_paths.build_environment(compiler.toolchain.require_cuda(), compiler.links)
    env["TORCH_CUDA_ARCH_LIST"] = torch_arch(gpus()[0].arch if gpus() else DEFAULT_ARCH)
    env["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    with tempfile.NamedTemporaryFile("w") as jobs:
        json.dump([(task and task.source, source) for task, source in pairs], jobs)
        jobs.flush()
        command: list[str | Path] = [sys.executable, STOCK_JUDGE, jobs.name, folder]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def require(done: subprocess.CompletedProcess[str]) -> None:
    if done.returncode:
        sys.exit(f"the stock run failed:\n{done.stderr[-2000:]}")


def machine() -> str:
    toolchain = make_compiler(Options()).toolchain
    parts = [*(gpu.name for gpu in gpus()[:1]), f"{len(os.sched_getaffinity(0))} cores of {cpu().name}"]
    return ", ".join(
        [*parts, f"torch {toolchain.torch.version}", f"nvcc {toolchain.cuda_version}", toolchain.cxx_version]
    )
