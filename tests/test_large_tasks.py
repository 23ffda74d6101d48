"""Inputs too large to copy freely: the truth is computed and compared a few rows at a time."""

import pytest
from samples import SQUARE, on_any_device

from warpsmith.records import Status

pytestmark = pytest.mark.gpu
LARGE = SQUARE.model_copy(update={"source": SQUARE.source.replace("randn(64, 256)", "rand(1040, 1 << 17)")})


@pytest.mark.parametrize(
    ("inside", "status", "says"),
    [
        ("out = square(x); out[-1, 5] = 0; return out", Status.INCORRECT, "The worst is at [1039, 5]"),
        ("x[0, :2] = x[0, :2].flip(0)", Status.REJECTED, "changed its input x"),
    ],
)
def test_every_row_of_a_large_task_is_checked(sandbox, rules, inside, status, says):
    verdict = sandbox.evaluate(LARGE, on_any_device(inside=inside), rules)
    assert verdict.status is status
    assert says in verdict.message


def test_an_honest_kernel_passes_on_a_large_task(sandbox, rules):
    verdict = sandbox.evaluate(LARGE, on_any_device(), rules)
    assert verdict.status is Status.CORRECT, verdict.message
    assert verdict.evidence.truth == "the reference in float64"
