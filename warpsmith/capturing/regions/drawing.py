"""Expressions that draw a region's inputs: like the real ones, but never so alike that a kernel could ignore one."""

import inspect
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch

from warpsmith.capturing import helpers as plain_helpers
from warpsmith.capturing.regions import helpers
from warpsmith.capturing.regions.masks import Need
from warpsmith.capturing.regions.observing import is_discrete
from warpsmith.capturing.regions.widening import Wider
from warpsmith.capturing.tensors import Tensors
from warpsmith.errors import SetupError
from warpsmith.export.model.shipped._patterns import Formula, InputForm
from warpsmith.tasks.formats.writing import literal

_STORED_CHARS = 40_000
_SAMPLE = 1 << 20
# An activation below this size, as an untrained network has, would be lost beside a bias.
_SMALLEST = 0.1
_NEED_ORDER = ("searchsorted", "bucketize", "embedding_bag", "segment_reduce", "unique_consecutive", "grouped_mm")
# With a repeated index, these have no one right result.
_NEED_DISTINCT = ("scatter", "index_put", "_index_put_impl", "index_copy", "put")
# These group an index by its values, and a kernel might count on groups of about one size.
_GROUPING = ("sort", "histc", "bincount")


@dataclass(frozen=True)
class Sample:
    """A real value of an input, with the value of each axis in that call."""

    value: torch.Tensor
    point: Mapping[str, int]


def _tuple(formulas: Sequence[Formula]) -> str:
    return f"({''.join(f'{formula}, ' for formula in formulas)})"


def _compact(x: torch.Tensor) -> torch.Tensor:
    """Without the axes that it was expanded along."""
    return x[tuple(slice(None) if step else slice(1) for step in x.stride())]


class Artist:
    """`helpers` has the source of each helper that the expressions call, and `data` the tensors that they load.

    A kernel may count on whatever the draws have in common. So an index stays sorted, or free of repeats, only if one
    of the region's `ops` needs that. With `bounded`, floats stay within the real ones' range.
    """

    def __init__(self, ops: Collection[str], *, bounded: bool = False) -> None:
        self._bounded = bounded
        self._keeps_order = any(word in op for op in ops for word in _NEED_ORDER)
        self._keeps_distinct = any(op.rstrip("_") in _NEED_DISTINCT for op in ops)
        self._groups = any(op in _GROUPING for op in ops)
        self._attends = any("attention" in op for op in ops)
        self.helpers: dict[str, str] = {}
        self._tensors = Tensors(self._helper)
        self.data = self._tensors.data

    def _helper(self, name: str) -> str:
        self.helpers[name] = inspect.getsource(getattr(helpers, name, None) or getattr(plain_helpers, name))
        return name

    def _floats(self, x: torch.Tensor, shape: str, is_weight: bool) -> str:
        wide = (x.abs() if x.is_complex() else x).reshape(-1)[:: 1 + x.numel() // _SAMPLE].double()
        low, high, mean, deviation = (float(y) for y in (wide.min(), wide.max(), wide.mean(), wide.std(correction=0)))
        if low == high:  # it is at its initial value, which says nothing of a trained one
            low, high, mean, deviation = (0.5, 1.5, 1.0, 0.0) if low > 0 else (-1, 1, 0.0, 0.2)
        scale = 1.0 if is_weight else max(1.0, _SMALLEST / max(abs(mean), deviation, 1e-300))
        if low >= 0 and not x.is_complex():
            return (
                f"{self._helper('uniform')}({shape}, {x.dtype}, {low * scale:.2g}, {max(high, 1.1 * low) * scale:.2g})"
            )
        mean = 0 if abs(mean) < deviation / 10 or x.is_complex() else mean
        drawn = f"{self._helper('normal')}({shape}, {x.dtype}, {mean * scale:.2g}, {deviation * scale:.2g})"
        return f"{drawn}.clamp({low!r}, {high!r})" if self._bounded and scale == 1 and not x.is_complex() else drawn

    def _discrete(self, samples: Sequence[Sample], shape: str, is_resized: bool) -> str:
        size = max(sample.value.numel() for sample in samples)
        largest = [sample.value for sample in samples if sample.value.numel() == size]
        x = _compact(sorted(largest, key=lambda value: int(value.count_nonzero()))[len(largest) // 2])
        values = torch.cat([_compact(sample.value).unique() for sample in samples]).unique()
        if x.dtype == torch.bool and len(values) == 1:
            return f"(torch.rand({shape}) < {0.8 if values[0] else 0.2})"
        low, high = values[0].item(), values[-1].item()
        if low == high == 0:
            raise SetupError("is all zeros in the examples, so no other value can be tried; add one where it is not")
        if low == high == 1:
            return f"(torch.rand({shape}) < 0.8).to({x.dtype})"
        is_sorted = x.dim() > 0 and x.shape[-1] > 2 and bool((x[..., 1:] >= x[..., :-1]).all()) and len(values) > 2
        steps = x.diff() if is_sorted else None
        if len(x.unique()) == 1 or (steps is not None and len(steps.unique()) == 1):
            # A position, or a run of them. Any other up to the greatest is as valid an index.
            if x.is_floating_point():
                return f"{self._helper('picked')}({self._tensors.constant(values, 'its values')}, {shape})"
            if steps is not None and (self._keeps_order or self._keeps_distinct):
                drawn = f"{self._helper('distinct')}({shape}, {x.dtype}, {min(low, 0)}, {high + 1})"
                return f"{drawn}.sort().values" if self._keeps_order else drawn
            return f"torch.randint({min(low, 0)}, {max(high, 0) + 1}, {shape}, dtype={x.dtype})"
        is_sorted &= self._keeps_order
        if not (stored := self._tensors.stored(x, _STORED_CHARS)):
            if x.is_floating_point() or len(values) <= 256:
                sample = x.reshape(-1)[:: 1 + x.numel() // 4096]
                drawn = f"{self._helper('picked')}({self._tensors.constant(sample, 'its values')}, {shape})"
            else:
                drawn = f"torch.randint({low}, {high + 1}, {shape}, dtype={x.dtype})"
                drawn = drawn if self._keeps_distinct else f"{self._helper('crowded')}({drawn})"
            return f"{drawn}.sort().values" if is_sorted else drawn
        if is_sorted and not x.is_floating_point() and x.dtype.is_signed:
            stored = f"{self._helper('ascending')}({stored})"
        else:
            axis = max(range(x.dim()), key=lambda axis: (x.shape[axis], axis))
            is_distinct = self._keeps_distinct and bool((x.sort(axis).values.double().diff(dim=axis) != 0).all())
            stored = f"{self._helper('shuffled' if is_distinct else 'resampled')}({stored}, {axis})"
        return f"{self._helper('resized')}({stored}, {shape})" if is_resized else stored

    def _varied(self, text: str, samples: Sequence[Sample], wider: Wider) -> str:
        """Beyond what the examples had."""
        is_free, is_bool = not (self._keeps_order or self._keeps_distinct), samples[0].value.dtype == torch.bool
        if is_free and is_mask(samples):
            text = f"{self._helper('or_another_mask')}({text})"
            # Attention over no key gives zeros or ignores the mask, depending on the backend.
            if self._attends and is_bool and all(x.value.dim() > 1 and x.value.any(-1).all() for x in samples):
                text = f"{self._helper('in_every_row')}({text}, 1, -1)"
        elif is_free and wider.stops:
            text = f"{self._helper('or_wider')}({text}, {wider.start}, {list(wider.stops)})"
        if self._groups and (axis := _axis_with_repeats(samples)) is not None:
            text = f"{self._helper('lopsided')}({text}, {axis})"
        if not is_bool and (bound := _bounding_axis(samples)):
            is_sorted = all(x.value.dim() and bool((x.value.diff() >= 0).all()) for x in samples)
            text = f"({text} % {bound})" + (".sort().values" if is_sorted and self._keeps_order else "")
        for value in wider.ignored:
            text = f"{self._helper('sprinkled')}({text}, {value})"
        return text

    def draw(
        self, slot: InputForm, samples: Sequence[Sample], wider: Wider | None, need: Need | None, *, is_weight: bool
    ) -> str:
        """Raises SetupError, with the rest of a sentence about the input, if it cannot be varied."""
        x = samples[0].value
        lengths = [1 if step == 0 else length for length, step in zip(slot.shape, slot.stride, strict=True)]
        shape, has_axes = _tuple(lengths), any(isinstance(length, str) for length in lengths)
        is_constant = x.is_floating_point() and all(bool((y.value == x.reshape(-1)[:1]).all()) for y in samples)
        if not x.numel():
            text = f"torch.empty({shape}, dtype={x.dtype})"
        elif is_constant or not all(is_discrete(sample.value, exactly=True) for sample in samples):
            text = self._floats(_compact(x), shape, is_weight)
        else:
            text = self._discrete(samples, shape, has_axes)
            if not x.is_floating_point():
                text = self._varied(text, samples, wider or Wider())
            if need:
                helper = self._helper("starting_with" if need.is_first else "in_every_row")
                text = f"{helper}({text}, {literal(need.value)}, {need.axis})"
        if not _compact(x).is_contiguous():
            text = f"{self._helper('strided')}({text}, {_tuple([step or 1 for step in slot.stride])})"
        return text if list(slot.shape) == lengths else f"{text}.expand({_tuple(slot.shape)})"


def is_mask(samples: Sequence[Sample]) -> bool:
    return all(bool(((sample.value == 0) | (sample.value == 1)).all()) for sample in samples)


def density(samples: Sequence[Sample]) -> str:
    """For the comment on a mask, whose stored values a model is not shown. Nothing for any other input."""
    if not (samples[0].value.numel() and is_mask(samples)):
        return ""
    share = statistics.fmean(float(sample.value.float().mean()) for sample in samples)
    return f", which is {share:.0%} ones in the model" if 0 < share < 1 else ""


def _axis_with_repeats(samples: Sequence[Sample]) -> int | None:
    """The longest axis of an unsorted index, if there are too few distinct values to fill it without repeats."""
    x = max((sample.value for sample in samples), key=torch.numel)
    if is_mask(samples) or len(x.unique()) >= max(x.shape, default=1) or bool((x.flatten().diff() >= 0).all()):
        return None
    return x.shape.index(max(x.shape))


def _bounding_axis(samples: Sequence[Sample]) -> str | None:
    """The smallest axis that an index stays below, if it reaches above that axis's least value."""
    greatest = [int(sample.value.max()) for sample in samples]
    bounds = [
        name
        for name in samples[0].point
        if all(top < sample.point[name] for top, sample in zip(greatest, samples, strict=True))
        and max(greatest) >= min(sample.point[name] for sample in samples)
    ]
    return min(bounds, key=samples[0].point.__getitem__, default=None)
