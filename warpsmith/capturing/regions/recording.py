"""A backend for torch.compile that keeps each graph, and can run it compiled, or node by node for a closer look."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from warpsmith.capturing.regions import profiling
from warpsmith.capturing.regions.observing import Behaviour, Hooked, Surveyor
from warpsmith.capturing.regions.program import Program
from warpsmith.capturing.regions.sharing import sharing
from warpsmith.errors import SetupError
from warpsmith.export.model.shipped._flow import Flow
from warpsmith.export.model.shipped._running import Arguments, fresh
from warpsmith.export.model.shipped._statements import value_of
from warpsmith.text import shorten

Rewrite = Callable[[GraphModule], object]
_PROFILED_RUNS = 3
_RECOMPILES_PER_VERSION = 64


@dataclass(eq=False)
class GraphUse:
    """The calls of a graph at one value of each of its symbolic sizes. Times are for one pass over the examples."""

    symbols: dict[Any, int]
    behaviours: dict[Node, Behaviour]
    examples: set[int] = field(default_factory=set)
    count: int = 0
    steps: list[tuple[frozenset[Node], profiling.Span]] = field(default_factory=list)

    def size(self, size: Any) -> int:
        return size if isinstance(size, int) else int(size.node.expr.xreplace(self.symbols))


@dataclass(eq=False)
class Traced:
    """One of Dynamo's graphs. `compiled` is None where Inductor fails."""

    number: int
    module: GraphModule
    flow: Flow
    compiled: Callable[..., Any] | None = None
    uses: dict[tuple[int, ...], GraphUse] = field(default_factory=dict)

    def symbols(self, args: Sequence[Any]) -> dict[Any, int]:
        found = {}
        for node, given in zip(self.module.graph.find_nodes(op="placeholder"), args, strict=True):
            fake, is_tensor = value_of(node), isinstance(value_of(node), torch.Tensor) and not given.is_nested
            pairs = zip(fake.shape, given.shape, strict=True) if is_tensor else [(fake, given)]
            for size, value in pairs:
                if isinstance(size, torch.SymInt) and size.node.expr.is_symbol:
                    found[size.node.expr] = int(value)
        return found


def first_line(error: BaseException) -> str:
    cause = getattr(error, "inner_exception", None) or error
    return shorten(f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}", 300)


def _recompiling(versions: int) -> Any:
    """Every version of a model adds to the entries of the same functions, and past its limit Dynamo runs eagerly."""
    limit = versions * _RECOMPILES_PER_VERSION
    return torch._dynamo.config.patch(recompile_limit=limit, accumulated_recompile_limit=4 * limit)


@contextlib.contextmanager
def compiling(device: torch.device, versions: int = 1) -> Iterator[None]:
    """Start from an empty Dynamo, so that nothing depends on what this process compiled before."""
    torch.compiler.reset()
    with sharing(device).working(), _recompiling(versions):
        yield


class Recording:
    """`rewrite` changes each graph first. `failure` is Inductor's error, if it had one."""

    def __init__(self, program: Program, rewrite: Rewrite | None = None, *, inductor: bool = True) -> None:
        self.program, self._rewrite, self._inductor = program, rewrite, inductor
        self.graphs: list[Traced] = []
        self.failure: str | None = None
        self.time_us = 0.0
        self._steps: list[list[str]] = []
        self._run: Callable[[Traced, Sequence[Any]], Any] = self._run_marked
        self._example = 0
        self._model = program.version(partial(torch.compile, backend=self._backend))

    def _backend(self, module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        if self._rewrite:
            self._rewrite(module)
        graph = Graph()
        graph.output(graph.graph_copy(module.graph, copies := dict[Node, Node]()))
        for node, copy in copies.items():
            copy.name = node.name
        flow = Flow(graph, self.program.device.type)
        traced = Traced(len(self.graphs), GraphModule(module, graph), flow)
        self.graphs.append(traced)
        if self._inductor:
            profiling.tag(module, traced.number)
            try:
                traced.compiled = compile_fx(module, inputs)  # type: ignore[assignment]
            except (torch._dynamo.exc.RestartAnalysis, torch.OutOfMemoryError):
                raise
            except Exception as error:
                self.failure = first_line(error)
        return lambda *args: self._run(traced, args)

    def _run_marked(self, traced: Traced, args: Sequence[Any]) -> Any:
        profiling.mark(f"call {traced.number} {' '.join(map(str, traced.symbols(args).values()))}".strip())
        if traced.compiled:
            return traced.compiled(*args)
        prefix = f"node {traced.number} "
        result = Hooked(
            traced.module,
            before=lambda node: profiling.mark(prefix + node.name),
            after=lambda node, value: profiling.mark_backward(prefix + node.name, value),
        ).run(*args)
        profiling.mark(profiling.OUTSIDE)
        return result

    def _run_surveyed(self, traced: Traced, args: Sequence[Any]) -> Any:
        symbols = traced.symbols(args)
        if (key := tuple(symbols.values())) in traced.uses:
            result = traced.module(*args)
        else:
            surveyor = Surveyor(traced.module, traced.flow.statements)
            result = surveyor.run(*args)
            traced.uses[key] = GraphUse(symbols, surveyor.behaviours)
        traced.uses[key].examples.add(self._example)
        traced.uses[key].count += 1
        return result

    def _pass(self, run: Callable[[Traced, Sequence[Any]], Any], copies: Iterable[Arguments] = ()) -> None:
        self._run = run
        for self._example, (args, kwargs) in enumerate(copies or starmap(fresh, self.program.calls)):  # noqa: B020
            self._model(*args, **kwargs)

    def watch(self, after: Callable[[GraphUse, Node, Any], None]) -> None:
        """Run the examples, and show `after` the value of each node."""

        def run(traced: Traced, args: Sequence[Any]) -> Any:
            use = traced.uses.get(tuple(traced.symbols(args).values()))
            return Hooked(traced.module, after=partial(after, use)).run(*args) if use else traced.module(*args)

        with _recompiling(1):
            self._pass(run)

    def record(self) -> None:
        """Call it under `compiling`. A second size makes Dynamo redo a graph, so one pass only settles it."""
        with profiling.marking(self._steps):
            try:
                self._pass(self._run_marked)
            except Exception as error:
                self.program.check_runs()
                raise SetupError(f"torch.compile cannot run the model: {first_line(error)}") from error
            self._pass(self._run_surveyed)
            self._pass(self._run_marked)
            with sharing(self.program.device).alone():
                runs = [self._profile() for _ in range(_PROFILED_RUNS)]
        spans = profiling.steadiest(runs)
        self.time_us = sum(span.time_us for span in spans)
        self._share(spans)

    def _profile(self) -> list[profiling.Span]:
        copies = list(starmap(fresh, self.program.calls))  # making them is no part of the model's time
        return profiling.profile(partial(self._pass, self._run_marked, copies), self.program.device)

    def _share(self, spans: Sequence[profiling.Span]) -> None:
        """A backward graph's time goes to the latest call of its forward graph."""
        nodes = {f"{x.number} {node.name}": (x, node) for x in self.graphs for node in x.flow.nodes}
        latest: dict[Traced, GraphUse | None] = defaultdict(lambda: None)
        for span in spans:
            kind, _, rest = span.label.partition(" ")
            if kind == "call":
                number, *key = map(int, rest.split())
                latest[self.graphs[number]] = self.graphs[number].uses.get(tuple(key))
                continue
            tags = [rest] if kind == "node" else self._steps[int(kind)] if kind.isdigit() else []
            owners = [nodes[name] for name in tags if name in nodes]
            if owners and (use := latest[owners[0][0]]) and span.time_us:
                use.steps.append((frozenset(node for _, node in owners), span))
