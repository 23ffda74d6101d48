"""The least work that a task needs: counted from the reference's operators, or declared by its `get_work`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakTensorKeyDictionary

from warpsmith.oracle.reference import InvalidTask
from warpsmith.tasks.eager_mode import EagerMode, by_name

# The kinds of arithmetic that a device has a rate for.
UNITS = ("float32", "tf32", "half", "float8")
_COPIES_OR_SCALES = {"_to_copy", "clone", "_unsafe_view", "mul"}


@dataclass(frozen=True)
class Work:
    """`operations` are by unit. Without `bytes`, every input, weight and output is moved once."""

    operations: Mapping[str, int]
    bytes: int | None = None


def _unmasked_share(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
    """Of an attention's scores. torch's formulas count those that a causal mask hides as well."""
    given = by_name(func, args, kwargs)
    if not given.get("is_causal"):
        return 1.0
    queries, keys = given["query"].shape[-2], given["key"].shape[-2]
    side = min(queries, keys)
    return float((side * (side + 1) / 2 + (queries - side) * keys) / max(1, queries * keys))


def _attention_operations(func: Any, args: Sequence[Any]) -> int:
    """Two products forward, and five backward. torch has no formula for the CPU's kernel."""
    is_backward = "backward" in func.__name__
    query, key, value = args[is_backward : is_backward + 3]
    widths = 3 * query.shape[-1] + 2 * value.shape[-1] if is_backward else query.shape[-1] + value.shape[-1]
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * widths)


def _layer_operations(given: Mapping[str, Any]) -> int:
    """Of the one operator that nn.MultiheadAttention, or all of nn.TransformerEncoderLayer, is in inference."""
    query = given["src"] if "src" in given else given["query"]
    weights = [x for name, x in given.items() if "weight" in name and isinstance(x, torch.Tensor) and x.dim() == 2]
    lengths = [len(sequence) for sequence in query.unbind()]  # with a padding mask it may be a nested tensor
    return int(sum(2 * n * sum(map(torch.numel, weights)) + 4 * n * n * given["embed_dim"] for n in lengths))


class Operations(EagerMode):
    """Counts the operations of matrix products, convolutions and attention, by the unit that may do them."""

    def __init__(self) -> None:
        super().__init__()
        from torch.utils.flop_counter import flop_registry  # it may import Triton, so not before the workers' fork

        self._formulas = flop_registry
        self.counts: dict[str, int] = {}
        self._widened: Any = WeakTensorKeyDictionary()

    def _note_widening(self, func: Any, args: Sequence[Any], result: Any) -> None:
        """Mark float32 copies of half tensors, so that their products count at the half rate.

        torch makes such copies where no fused attention fits, and a kernel need not.
        """
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        if len(tensors) != 1 or not (func.is_view or func._overloadpacket.__name__ in _COPIES_OR_SCALES):
            return
        is_half = tensors[0].dtype in (torch.float16, torch.bfloat16) or tensors[0] in self._widened
        if is_half and isinstance(result, torch.Tensor) and result.dtype == torch.float32:
            self._widened[result] = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if "scaled_dot_product" in func.__name__:
            count = round(_attention_operations(func, args) * _unmasked_share(func, args, kwargs))
        elif "grouped_mm" in func.__name__:  # it has no formula either
            left, right = args[:2]
            count = 2 * (left[0] if left.dim() > right.dim() else left).numel() * right.shape[-1]
        elif func._overloadpacket.__name__ in ("_native_multi_head_attention", "_transformer_encoder_layer_fwd"):
            count = _layer_operations(by_name(func, args, kwargs))
        elif formula := self._formulas.get(func._overloadpacket):
            count = formula(*args, **kwargs, out_val=result)
        else:
            self._note_widening(func, args, result)
            return result
        operands = [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        size = operands[0].itemsize
        if size == 4 and any(x in self._widened for x in operands[-2:]):
            size = 2
        unit = {1: "float8", 2: "half"}.get(size, "tf32" if "conv" in func.__name__ else "float32")
        self.counts[unit] = self.counts.get(unit, 0) + count
        return result


def declared_work(work: object, counted: Work) -> Work:
    """From what `get_work` returned. What that leaves out, of the bytes and the operations, stays as it was counted."""
    if not isinstance(work, dict) or not all(
        key in ("bytes", *UNITS) and isinstance(count, int | float) and 0 <= count < 1e30 for key, count in work.items()
    ):
        raise InvalidTask(
            f"get_work() must return a dict from some of bytes, {', '.join(UNITS)} to numbers that are not negative"
        )
    operations = {unit: int(work[unit]) for unit in UNITS if unit in work}
    return Work(operations or counted.operations, int(work["bytes"]) if "bytes" in work else None)
