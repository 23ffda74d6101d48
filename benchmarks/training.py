"""The four training kernels beside torch.compile and Liger-Kernel, and in a small Llama. It needs `liger-kernel`.

docs/campaign.md has the commands that export them.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

import torch
import torch.nn.functional as F
from common import machine
from torch import nn
from torch.profiler import ProfilerActivity, profile

from warpsmith.capturing.regions.sharing import sharing
from warpsmith.export.importing import find_packages

SIZES = {
    "residual_rmsnorm": [(2048, 2048), (8192, 4096), (16384, 8192)],
    "swiglu": [(2048, 5632), (4096, 14336), (16384, 11008)],
    "rope": [(2, 1024, 8, 32), (4, 2048, 8, 64), (8, 4096, 8, 64)],
    "cross_entropy": [(4096, 32000), (2048, 50257), (4096, 128256)],
}
CALLS, STEPS = 20, 50


def liger(name: str, inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
    """Liger works in place, on inputs and cotangents. That saves it memory, and the tasks do not allow it."""
    from liger_kernel.transformers import functional

    if name == "rope":
        cos, sin = (x.repeat(1, 2)[None] for x in inputs[2:])
        return lambda q, k, *_: [
            x.transpose(1, 2) for x in functional.liger_rope(q.transpose(1, 2), k.transpose(1, 2), cos, sin)
        ]
    if name == "residual_rmsnorm":
        return lambda *args: functional.liger_fused_add_rms_norm(*args, 1e-6)
    return functional.liger_swiglu if name == "swiglu" else functional.liger_cross_entropy


def device_us(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> float:
    """The GPU's time for one forward and one backward pass."""

    def outputs() -> list[torch.Tensor]:
        result = function(*inputs)
        return [result] if isinstance(result, torch.Tensor) else list(result)

    gpu = sharing(inputs[0].device)
    with gpu.working(), gpu.alone():  # the compiler tunes its kernels in the first call
        wanted, cotangents = [x for x in inputs if x.requires_grad], [torch.ones_like(x) for x in outputs()]
        for _ in range(3):
            torch.autograd.grad(outputs(), wanted, cotangents)
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for _ in range(CALLS):
                torch.autograd.grad(outputs(), wanted, cotangents)
            torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profiler.key_averages()) / CALLS


def compare(packages: Mapping[str, Any]) -> None:
    ratios = []
    print("| Task | Size | Kernel | torch.compile | Liger-Kernel | Against the better |")
    for name, sizes in SIZES.items():
        reference = packages[name].reference
        for size in sizes:
            with torch.device("cuda"):
                inputs = reference.get_inputs(*size)
            if not any(x.requires_grad for x in inputs):
                inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
            torch.compiler.reset()
            rivals = torch.compile(reference.Model(), dynamic=False), liger(name, inputs)
            ours, *theirs = (device_us(function, inputs) for function in (packages[name].ModelNew(), *rivals))
            ratios.append(min(theirs) / ours)
            print(
                f"| {name} | {size} |",
                *(f"{us:.1f} us |" for us in (ours, *theirs)),
                f"{ratios[-1]:.2f}x |",
                flush=True,
            )
    print(f"Geometric mean: {geometric_mean(ratios):.2f}x")


class Block(nn.Module):
    def __init__(self, parts: Mapping[str, Callable[[], nn.Module]], width: int) -> None:
        super().__init__()
        self.norm, self.rope, self.swiglu = parts["residual_rmsnorm"](), parts["rope"](), parts["swiglu"]()
        self.first_gain, self.second_gain = (nn.Parameter(torch.ones(width)) for _ in range(2))
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // 4, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: torch.Tensor, residual: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Any:
        x, residual = self.norm(x, residual, self.first_gain)
        q, k, v = (layer(x).unflatten(0, (-1, len(cos))).unflatten(-1, (-1, 64)) for layer in (self.q, self.k, self.v))
        heads = [part.transpose(1, 2) for part in (*self.rope(q, k, cos, sin), v)]
        attended = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x, residual = self.norm(self.out(attended.transpose(1, 2).reshape(x.shape)), residual, self.second_gain)
        return self.down(self.swiglu(self.gate(x), self.up(x))), residual


class Llama(nn.Module):
    def __init__(self, parts: Mapping[str, Callable[[], nn.Module]], width: int = 512, vocabulary: int = 1000) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, bias=False)
        self.blocks = nn.ModuleList(Block(parts, width) for _ in range(4))
        self.norm, self.gain = parts["residual_rmsnorm"](), nn.Parameter(torch.ones(width))
        self.loss = parts["cross_entropy"]()

    def forward(self, tokens: torch.Tensor) -> Any:
        x = self.embedding(tokens[:, :-1].flatten())
        angles = torch.outer(torch.arange(tokens.shape[1] - 1), 1e4 ** -torch.linspace(0, 1, 32)).to(x.device)
        residual = torch.zeros_like(x)
        for block in self.blocks:
            x, residual = block(x, residual, angles.cos().to(x), angles.sin().to(x))
        return self.loss(self.head(self.norm(x, residual, self.gain)[0]), tokens[:, 1:].flatten())


def losses(parts: Mapping[str, Callable[[], nn.Module]], device: str = "cuda", steps: int = STEPS) -> list[float]:
    """Of learning to count on from a random start, in sequences of many lengths."""
    torch.manual_seed(0)
    model, found = Llama(parts).to(device, torch.bfloat16), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step in range(steps):
        tokens = (torch.randint(1000, (4, 1)) + torch.arange(40 + 3 * step)) % 1000
        optimizer.zero_grad()
        loss = model(tokens.to(device))
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="what `warpsmith export --all` wrote")
    found = find_packages(parser.parse_args().folder)
    packages = {name: found[f"{name}_train_kernel"] for name in SIZES}
    for package in packages.values():
        package.set_strict()
    print(machine())
    compare(packages)
    plain = losses({name: package.reference.Model for name, package in packages.items()})
    fast = losses({name: package.ModelNew for name, package in packages.items()})
    apart = max(abs(ours - theirs) / theirs for ours, theirs in zip(fast, plain, strict=True))
    print(f"{STEPS} steps: {plain[0]:.3f} to {plain[-1]:.3f} plain, {fast[0]:.3f} to {fast[-1]:.3f} with kernels")
    print(f"They are at most {apart:.2%} apart")


if __name__ == "__main__":
    main()
