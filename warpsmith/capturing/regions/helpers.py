"""A region's task gets a copy of those of these that it uses, as it does of those in capturing/helpers.py."""

from collections.abc import Sequence

import torch


def resized(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Stretched or shrunk along each axis, with its values in their order."""
    for axis, length in enumerate(shape):
        x = x.index_select(axis, torch.arange(length) * x.shape[axis] // length)
    return x


def distinct(shape: Sequence[int], dtype: torch.dtype, low: int, high: int) -> torch.Tensor:
    """Each row has different values from `low` to below `high`."""
    return (
        (torch.rand(*shape[:-1], max(high - low, shape[-1])).argsort()[..., : shape[-1]] + low).to(dtype).contiguous()
    )


def or_another_mask(mask: torch.Tensor) -> torch.Tensor:
    """Mostly the mask itself. Else one with any share of ones, or one with a run of them in each row."""
    choice, length = torch.rand(()), mask.shape[-1] if mask.dim() else 1
    if choice < 0.6:
        return mask
    if choice < 0.8 or length < 3:
        return (torch.rand(mask.shape) < 0.05 + 0.9 * torch.rand(())).to(mask.dtype)
    count = torch.randint(1, length, (*mask.shape[:-1], 1))
    start = (length - count) * torch.randint_like(count, 3) // 2  # at the left, in the middle or at the right
    return ((torch.arange(length) >= start) & (torch.arange(length) < start + count)).to(mask.dtype)


def in_every_row(mask: torch.Tensor, value: float, axis: int) -> torch.Tensor:
    """A row that lacks the value gets it in its first place."""
    mask = mask.clone()
    mask.select(axis, 0).masked_fill_(~(mask == value).any(axis), value)
    return mask


def starting_with(mask: torch.Tensor, value: float, axis: int) -> torch.Tensor:
    return mask.index_fill(axis, torch.tensor(0, device=mask.device), value)


def or_wider(x: torch.Tensor, start: int, stops: Sequence[int]) -> torch.Tensor:
    """Mostly x. One time in four, values from the start to below one of the stops."""
    return x if torch.rand(()) < 0.75 else torch.randint_like(x, start, stops[int(torch.randint(len(stops), ()))])


def crowded(x: torch.Tensor) -> torch.Tensor:
    """Mostly x. One time in four, up to thousands of each row's elements repeat its first, as at a graph's hub."""
    share = min(0.25, 4096 / x.shape[-1])
    return x if torch.rand(()) < 0.75 else torch.where(torch.rand(x.shape) < share, x[..., :1], x)


def lopsided(x: torch.Tensor, axis: int) -> torch.Tensor:
    """Mostly x. One time in four, some or all of it repeats its first entry, as when tokens go to the same experts."""
    is_kept = torch.rand(x.shape[axis]) > 1.5 * torch.rand(())
    return x if torch.rand(()) < 0.75 else x.index_select(axis, torch.arange(x.shape[axis]) * is_kept)


def sprinkled(x: torch.Tensor, value: int) -> torch.Tensor:
    """With one in fifty of its elements set to the value, but never the last."""
    is_hit = torch.rand(x.numel()) < 0.02
    is_hit[-1] = False
    return x.masked_fill(is_hit.view(x.shape), value)
