"""Which nodes of Dynamo's graph each of the compiled model's kernels works for.

Inductor's generated code is given a profiler mark ahead of each step, with the nodes that the step came from. On a GPU
a kernel belongs to the last mark before its launch. On the CPU a step lasts until the next mark.
"""

import bisect
import contextlib
import json
import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from warpsmith.errors import SetupError

_PREFIX, _TAG = "warpsmith:", "warpsmith_node"
OUTSIDE = "outside"


def mark(label: str) -> None:
    with torch.profiler.record_function(_PREFIX + label):
        pass


def mark_backward(label: str, value: Any) -> None:
    """Hook the autograd nodes behind `value` to make this mark when they run. Those already hooked keep theirs."""
    waiting: list[Any] = [x.grad_fn for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]
    while waiting:
        step = waiting.pop()
        if step and _TAG not in step.metadata:
            step.metadata[_TAG] = step.register_prehook(lambda cotangents: mark(label))
            waiting += [earlier for earlier, _ in step.next_functions]


def tag(module: GraphModule, graph: int) -> None:
    """A node's `custom` entry is handed down to all that is made of it, in the backward graph too."""
    for node in module.graph.nodes:
        node.meta["custom"] = {**node.meta.get("custom", {}), _TAG: f"{graph} {node.name}"}


def _tags(step: Any, called: set[Node]) -> list[str]:
    """A step also lists nodes that only made its operands. `called` has those that were library calls."""
    origins = [x for part in step.get_nodes() if part.node is not None for x in part.node.get_origins()]
    origins = [x for x in origins if x not in called and _TAG in x.meta.get("custom", {})]
    origins = [x for x in origins if not getattr(x.target, "is_view", False)] or origins
    if step.is_extern() and origins:
        origins = [max(origins)]  # nodes compare by their place in the graph
        called.update(origins)
    return [x.meta["custom"][_TAG] for x in origins]


@contextlib.contextmanager
def marking(steps: list[list[str]]) -> Iterator[None]:
    """What Inductor compiles in here marks each step with its place in `steps`, which gets its nodes' tags."""
    from torch._functorch import config as autograd_config
    from torch._inductor import config
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.virtualized import V

    enter_context, generate = Scheduler.enter_context, Scheduler._codegen
    is_open, called = False, set[Node]()

    def write(label: object) -> None:
        V.graph.wrapper_code.writeline(f"with torch.profiler.record_function('{_PREFIX}{label}'): pass")

    def enter_marked(scheduler: Any, step: Any) -> None:
        nonlocal is_open
        enter_context(scheduler, step)
        if not step.is_extern() and type(step).__name__.startswith("Nop"):
            return
        # The C++ backend makes one function of consecutive loops, so they share a mark.
        is_loop = not step.is_extern() and step.get_device() is not None and step.get_device().type == "cpu"
        if not (is_loop and is_open):
            scheduler.flush()
            steps.append([])
            write(len(steps) - 1)
        steps[-1] += _tags(step, called)
        is_open = is_loop

    def generate_marked(scheduler: Any, *args: Any) -> None:
        nonlocal is_open
        is_open = False
        generate(scheduler, *args)
        write(OUTSIDE)

    with (
        mock.patch.object(Scheduler, "enter_context", enter_marked),
        mock.patch.object(Scheduler, "_codegen", generate_marked),
        # Marked code must not be stored, and stored code has no marks. The kernels' own caches still serve.
        config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
    ):
        yield


@dataclass
class Span:
    """What ran under one mark. `kernels` has microseconds by name, and is empty on the CPU."""

    label: str
    time_us: float = 0.0
    kernels: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def read_spans(events: Sequence[Mapping[str, Any]], *, on_gpu: bool) -> list[Span]:
    """From the events of a Chrome trace, in the order of the marks."""
    marks = [x for x in events if x.get("cat") == "user_annotation" and x["name"].startswith(_PREFIX)]
    marks.sort(key=lambda event: event["ts"])
    spans = [Span(event["name"].removeprefix(_PREFIX)) for event in marks]
    if not on_gpu:
        for span, event, following in zip(spans, marks, marks[1:], strict=False):
            span.time_us = max(0.0, following["ts"] - event["ts"] - event["dur"])
        return spans
    starts = [event["ts"] for event in marks]
    launches = [x for x in events if x.get("cat") in ("cuda_runtime", "cuda_driver")]
    launched = {event["args"].get("correlation"): event["ts"] for event in launches}
    work = [x for x in events if x.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    if not work:
        raise SetupError("torch's profiler sees no work on the GPU; is another profiler attached, or CUPTI missing?")
    when = starts[0]
    for event in sorted(work, key=lambda event: event["ts"]):
        # The profiler does not record every way to launch. Such a kernel stays with the one before it.
        when = launched.get(event["args"].get("correlation"), when)
        span = spans[max(0, bisect.bisect_right(starts, when) - 1)]
        span.time_us += event["dur"]
        span.kernels[event["name"]] += event["dur"]
    return spans


def profile(work: Callable[[], None], device: torch.device) -> list[Span]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports each start and stop
    on_gpu, kinds = device.type == "cuda", torch.profiler.ProfilerActivity
    activities = [kinds.CPU, kinds.CUDA] if on_gpu else [kinds.CPU]
    with warnings.catch_warnings(action="ignore"), torch.profiler.profile(activities=activities) as profiler:
        mark(OUTSIDE)
        work()
        mark(OUTSIDE)
        if on_gpu:
            torch.cuda.synchronize(device)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder, "trace.json")))
        return read_spans(json.loads(path.read_text(errors="replace"))["traceEvents"], on_gpu=on_gpu)


def steadiest(runs: Sequence[list[Span]]) -> list[Span]:
    """Each step at its quickest, since other work on the machine can only add to a time."""
    if len({tuple(span.label for span in spans) for spans in runs}) > 1:
        return min(runs, key=lambda spans: sum(span.time_us for span in spans))
    return [min(same, key=lambda span: span.time_us) for same in zip(*runs, strict=True)]
