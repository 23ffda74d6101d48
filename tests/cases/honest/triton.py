"""Triton is judged by the same rules."""

STATUS = "correct"
NEEDS_GPU = True


# --- candidate
import triton
import triton.language as tl


@triton.jit
def square(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    tl.store(out + at, value * value + 1)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        square[(16,)](x, out, BLOCK=1024)
        return out
