"""The least work that a task needs: counted from the reference's operators, or declared by its `get_work`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.utils import _pytree as pytree

from warpsmith.oracle.reference import InvalidTask
from warpsmith.tasks.eager_mode import EagerMode, by_name

# The kinds of arithmetic that a device has a rate for.
UNITS = ("float32", "tf32", "half", "float8")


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

    def __enter__(self) -> Self:
        """Where no fused attention fits, torch widens half types to float32. A kernel need not."""
        self._kept_half = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(self._kept_half)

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
            return result
        size = next(leaf.itemsize for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor))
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
