"""A compiled model's regions: its graphs' pieces, gathered by structure and ranked by the time that could be saved."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import torch
from torch.fx import Node

from warpsmith.capturing.regions import naming
from warpsmith.capturing.regions.describing import describe
from warpsmith.capturing.regions.growing import Cut, cuts, size_in_bytes
from warpsmith.capturing.regions.profiling import Span
from warpsmith.capturing.regions.program import Program
from warpsmith.capturing.regions.recording import GraphUse, Recording, Rewrite, Traced, compiling
from warpsmith.capturing.regions.sharing import sharing
from warpsmith.export.model.shipped._patterns import Pattern
from warpsmith.export.model.shipped._statements import name_of, tensors_of, value_of
from warpsmith.judge.roofline import measure_ceilings, roofline_at
from warpsmith.text import digest, duration, shorten

# Forward and backward together move about three times the bytes of the forward.
_TRAINING_FACTOR = 3
# The user is told if more than this share of the time is in no region.
_MUCH_OUTSIDE = 0.5


@cache
def _ceilings(device: torch.device) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    current = torch.cuda.device(device if device.type == "cuda" else -1)
    with sharing(device).working(), sharing(device).alone(), torch.no_grad(), current:
        measure_ceilings(device, torch.get_num_threads(), Path(folder.name))
    return folder


def _operations(nodes: Iterable[Node], use: GraphUse) -> Counter[str]:
    return sum((Counter(use.behaviours[node].operations) for node in nodes), Counter[str]())


def _operations_with_backward(nodes: Iterable[Node], use: GraphUse) -> Counter[str]:
    """The backward pass repeats a product once for each factor that needs a gradient. A frozen weight needs none."""
    repeated = []
    for node in nodes:
        factors = [x for operand in node.all_input_nodes for x in tensors_of(operand) if x.dim() > 1]
        repeated += [node] * (1 + min(2, sum(x.requires_grad for x in factors)))
    return _operations(repeated, use)


def _floor_us(device: torch.device, size: int, operations: Counter[str]) -> float:
    allows_tf32 = torch.get_float32_matmul_precision() != "highest"
    return roofline_at(Path(_ceilings(device).name), size, operations, "tf32" if allows_tf32 else "default").floor_us


@dataclass(eq=False)
class Site:
    """One place of a region in a graph, at one set of sizes. Times are for one pass over the examples."""

    traced: Traced
    cut: Cut
    use: GraphUse
    pattern: Pattern
    point: dict[str, int]
    time_us: float = 0.0
    floor_us: float = 0.0
    spans: list[Span] = field(default_factory=list)

    @property
    def room_us(self) -> float:
        return max(0.0, self.time_us - self.floor_us)

    @property
    def least_bytes(self) -> int:
        """Without a product, no more of an input is read than fills the largest tensor: a table is only looked into."""
        sizes = [size_in_bytes(node, self.use) for node in self.cut.inputs]
        if not _operations(self.cut.core, self.use):
            sizes = [min(size, max(size_in_bytes(x, self.use) for x in self.cut.lines)) for size in sizes]
        return sum(sizes) + sum(size_in_bytes(node, self.use) for node in self.cut.outputs)


def _structure(pattern: Pattern) -> str:
    """Sizes are left out, but for which of them are 1: that tells a depthwise convolution from a pointwise one."""
    has_axes = any(isinstance(size, str) for slot in pattern.inputs for size in slot.shape)
    inputs = [(slot.dtype, [size == 1 for size in slot.shape]) for slot in pattern.inputs]
    lines = [(line.text, line.tensors) for line in pattern.lines]
    return digest(pattern) if has_axes else digest(inputs, lines, pattern.outputs, pattern.autocast, pattern.gradients)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 1e7 else f"{size / 1e6:.2g} MB"


@dataclass(eq=False)
class Region:
    """All the sites with one structure, the first in the model first. `key` is the same in every run."""

    key: str
    sites: list[Site]
    model: str

    @property
    def time_us(self) -> float:
        return sum(site.time_us for site in self.sites)

    @property
    def room_us(self) -> float:
        return sum(site.room_us for site in self.sites)

    @property
    def calls(self) -> int:
        return sum(site.use.count for site in self.sites)

    @cached_property
    def _owners(self) -> list[tuple[str, str]]:
        return [naming.owner(list(site.cut.core)) or ("", self.model) for site in self.sites]

    @property
    def kind(self) -> str:
        """The class of the innermost module that holds it."""
        return self._owners[0][1]

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for path, _ in self._owners))

    @cached_property
    def operations(self) -> list[str]:
        """Its products, and then the operations that move the most, in the graph's order."""
        site = self.sites[0]
        behaviours, flow = site.use.behaviours, site.traced.flow
        work = [
            node
            for node in site.cut.lines
            if node in site.cut.core and (flow.writes[node] or not behaviours[node].base)
        ]

        def weight(node: Node) -> tuple[bool, bool, int]:
            # A function of torch.nn.functional, or one that takes an index, says more than an operator does.
            found = flow.statements[node]
            is_telling = found.text.startswith("F.") or "max" in found.text or "sum" in found.text
            is_telling |= any(value_of(x).dtype == torch.int64 for x in found.tensors)
            return behaviours[node].is_product, is_telling, size_in_bytes(node, site.use)

        ranked = dict.fromkeys(name_of(node) for node in sorted(work, key=weight, reverse=True))
        names = dict.fromkeys(name for name in map(name_of, work) if name in list(ranked)[:3])
        return [naming.snake(name).replace("scaled_dot_product_", "") for name in names]

    @property
    def name(self) -> str:
        return f"{'_'.join(self.operations)[:40].strip('_')}_{self.key[:4]}"

    @property
    def source(self) -> list[str]:
        return naming.source_ranges(self.sites[0].cut.core)

    @property
    def why(self) -> str:
        """One sentence, about the site with the most room."""
        site = max(self.sites, key=lambda site: site.room_us)
        if not site.room_us:
            return "It runs at its floor."
        kernels = sum((Counter(span.kernels) for span in site.spans), Counter[str]())
        inner = [x for x in site.cut.lines if x not in site.cut.outputs and not site.use.behaviours[x].base]
        widest = max([0, *(size_in_bytes(node, site.use) for node in inner)])
        steps = max(len(kernels), round(len(site.spans) / site.use.count))
        text = f"It takes {duration(site.time_us / site.use.count)}, {site.time_us / site.floor_us:.1f} times its floor"
        if steps > 1:
            text += f", in {steps} {'kernels' if kernels else 'steps'}"
            if 4 * widest > site.least_bytes:
                text += f" with an intermediate of {_megabytes(widest)}"
                text += f", where its inputs and outputs are {_megabytes(site.least_bytes)}"
        else:
            text += f", in one {'kernel' if kernels else 'step'}"
        if kernels:
            ((slowest, time_us),) = kernels.most_common(1)
            text += f"; {time_us / sum(kernels.values()):.0%} of that is {shorten(slowest, 90)}"
        return f"{text}."


@dataclass(frozen=True)
class Breakdown:
    """`regions` has the most room first. `replaced_us` has the time of each region that a kernel has taken over."""

    recording: Recording
    regions: list[Region]
    replaced_us: dict[str, float]

    @property
    def time_us(self) -> float:
        return self.recording.time_us

    @property
    def remarks(self) -> list[str]:
        """What keeps the regions from showing where the compiled model's time goes."""
        found = []
        if failure := self.recording.failure:
            found.append(f"Inductor fails on this model ({failure}), so the times of that graph are eager mode's.")
        if (share := 1 - sum(region.time_us for region in self.regions) / self.time_us) > _MUCH_OUTSIDE:
            found.append(
                f"{share:.0%} of the model's time is in no region. Regions leave out what torch.compile does not trace "
                "(TORCH_LOGS=graph_breaks shows that), activation checkpoints and other libraries' ops. "
                "`hotspots` without --compiled makes tasks of whole modules."
            )
        return found


def _node_times(traced: Traced, use: GraphUse, cores: set[Node], device: torch.device) -> dict[Node, float]:
    """A step that serves several nodes is shared by their floors. Masks and views ride along with the work."""
    times: dict[Node, float] = defaultdict(float)

    @cache
    def weight(node: Node) -> float:
        is_view = use.behaviours[node].base and not traced.flow.writes[node]
        return 1e-6 + (0 if is_view else _floor_us(device, size_in_bytes(node, use), _operations([node], use)))

    for nodes, span in use.steps:
        served = [node for node in nodes if node in cores or "region" in node.meta] or list(nodes)
        total = sum(map(weight, served))
        for node in served:
            times[node] += span.time_us * weight(node) / total
    return times


def _sites(traced: Traced, device: torch.device, replaced_us: dict[str, float]) -> list[Site]:
    pieces = cuts(traced)
    sites = [Site(traced, cut, *found) for cut in pieces for found in describe(traced, cut, device)]
    cores = {node for cut in pieces for node in cut.core}
    sharers = Counter(node for cut in pieces for node in cut.lines)
    times = {use: _node_times(traced, use, cores, device) for use in traced.uses.values()}
    for site in sites:
        use, cut = site.use, site.cut
        site.time_us = sum(times[use][node] / sharers[node] for node in cut.lines)
        site.spans = [span for nodes, span in use.steps if not nodes.isdisjoint(cut.core)]
        if site.pattern.gradients:
            once_us = _floor_us(device, _TRAINING_FACTOR * site.least_bytes, _operations_with_backward(cut.core, use))
        else:
            once_us = _floor_us(device, site.least_bytes, _operations(cut.core, use))
        site.floor_us = max(1e-3, use.count * once_us)
    for node in traced.flow.nodes:
        if "region" in node.meta:
            replaced_us[node.meta["region"]] += sum(by_node[node] for by_node in times.values())
    return sites


def _even_out_results(sites: Sequence[Site]) -> None:
    """Give a site that uses only some of the usual outputs all of them, so that it joins the usual region.

    The last layer often has no use for its residual, and the other layers' kernel serves there as well.
    """
    alike: dict[str, list[Site]] = defaultdict(list)
    for site in sites:
        alike[_structure(replace(site.pattern, outputs=()))].append(site)
    for group in alike.values():
        counts = Counter(site.pattern.outputs for site in group)
        usual = max(counts, key=lambda outputs: (counts[outputs], len(outputs)))
        for site in group:
            if {*site.pattern.outputs} < {*usual}:
                nodes = (*site.cut.inputs, *site.cut.lines)
                site.cut = replace(site.cut, outputs=tuple(nodes[number] for number in usual))
                site.pattern = replace(site.pattern, outputs=usual)


def find(program: Program, rewrite: Rewrite | None = None, *, inductor: bool = True) -> Breakdown:
    """Compile and profile the model. Without `inductor`, or where it fails, the times are those of eager mode."""
    with compiling(program.device):
        recording = Recording(program, rewrite, inductor=inductor)
        recording.record()
    replaced_us: dict[str, float] = defaultdict(float)
    sites = [site for x in recording.graphs if x.uses for site in _sites(x, program.device, replaced_us)]
    _even_out_results(sites)
    by_structure: dict[str, list[Site]] = defaultdict(list)
    for site in sites:
        by_structure[_structure(site.pattern)].append(site)
    regions = [Region(key, sites, program.name) for key, sites in by_structure.items()]
    return Breakdown(recording, sorted(regions, key=lambda region: -region.room_us), dict(replaced_us))
