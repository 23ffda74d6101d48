"""Running a graph node by node on real tensors, to see what each node really does."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils import _pytree as pytree

from warpsmith.oracle.operations import Operations
from warpsmith.tasks.eager_mode import by_name

_PRODUCTS = (
    *("mm", "addmm", "bmm", "baddbmm", "mv", "addmv"),
    *("_scaled_mm", "_int_mm", "_grouped_mm", "_scaled_grouped_mm", "_transformer_encoder_layer_fwd"),
)


@dataclass
class Behaviour:
    """`base` is the argument that the result is a view of.

    `is_discrete` means a mask or an index, whatever its dtype. `is_fixed` means an integer input that is all zeros.
    """

    base: Node | None = None
    ops: set[str] = field(default_factory=set)
    operations: dict[str, int] = field(default_factory=dict)
    is_random: bool = False
    is_discrete: bool = False
    is_fixed: bool = False
    is_weight: bool = False

    @property
    def is_convolution(self) -> bool:
        return any("convolution" in op for op in self.ops)

    @property
    def is_attention(self) -> bool:
        return any("attention" in op for op in self.ops)

    @property
    def is_product(self) -> bool:
        return self.is_convolution or self.is_attention or not self.ops.isdisjoint(_PRODUCTS)


class _Watcher(Operations):
    def __init__(self, behaviour: Behaviour) -> None:
        super().__init__()
        self._behaviour, self.counts = behaviour, behaviour.operations

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self._behaviour.ops.add(func._overloadpacket.__name__)
        if torch.Tag.nondeterministic_seeded in func.tags:
            # Attention carries the tag whether or not it drops anything.
            given = by_name(func, args, kwargs)
            self._behaviour.is_random |= "attention" not in func.__name__ or bool(given.get("dropout_p"))
        return super().__torch_dispatch__(func, types, args, kwargs)


def _storages(value: Any) -> set[int]:
    tensors = [x for x in pytree.tree_leaves(value) if type(x) in (torch.Tensor, torch.nn.Parameter)]
    plain = [
        x
        for x in tensors
        if x.layout == torch.strided and not x.is_nested and not torch._C._functorch.is_functorch_wrapped_tensor(x)
    ]
    return {x.untyped_storage()._cdata for x in plain}


def is_discrete(value: Any, *, exactly: bool = False) -> bool:
    """Unless `exactly`, by a sample. An additive mask counts: its numbers are infinite, or so large as to be whole."""
    if not (isinstance(value, torch.Tensor) and _storages(value)) or value.is_complex():
        return False
    if not value.is_floating_point():
        return True
    steps = [1 if exactly else 1 + length // 16 for length in value.shape]
    sample = value.detach()[tuple(slice(None, None, step) for step in steps)].float()
    return bool((sample == sample.round()).all())


def is_integer(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)


def _is_fixed(value: Any) -> bool:
    """No other value is known to be a valid index, so a task could not vary it."""
    return is_integer(value) and bool(_storages(value)) and not value.any()


class Hooked(Interpreter):
    """`before` is called ahead of each node, and `after` with its result."""

    def __init__(
        self,
        module: GraphModule,
        before: Callable[[Node], None] = lambda node: None,
        after: Callable[[Node, Any], None] = lambda node, value: None,
    ) -> None:
        super().__init__(module)
        self._before, self._after, self.extra_traceback = before, after, False

    def run_node(self, n: Node) -> Any:
        self._before(n)
        value = super().run_node(n)
        self._after(n, value)
        return value


class Surveyor(Interpreter):
    """Only the nodes in `known` are watched, since a subgraph or another library's op may not bear it."""

    def __init__(self, module: GraphModule, known: Collection[Node]) -> None:
        super().__init__(module)
        self._known, self.extra_traceback = known, False
        self.behaviours: dict[Node, Behaviour] = {}

    def run_node(self, n: Node) -> Any:
        behaviour = self.behaviours[n] = Behaviour()
        with _Watcher(behaviour) if n in self._known else contextlib.nullcontext():
            value = super().run_node(n)
        if own := _storages(value):
            behaviour.base = next((x for x in n.all_input_nodes if own <= _storages(self.env[x])), None)
        behaviour.is_discrete = is_discrete(value)
        if n.op in ("placeholder", "get_attr"):
            behaviour.is_fixed = _is_fixed(value)
            behaviour.is_weight = isinstance(value, torch.nn.Parameter) or "_buffers_" in n.name or n.op == "get_attr"
        return value
