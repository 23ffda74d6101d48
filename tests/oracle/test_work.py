"""A task's least work, the truth's stand-ins for fused operators, and 8-bit floats."""

import pytest
import torch
import torch.nn.functional as F
from oracles import probe, wrong_elements
from torch.nn.attention import SDPBackend, sdpa_kernel

from warpsmith.oracle import stand_ins
from warpsmith.oracle.operations import Operations
from warpsmith.oracle.reference import InvalidTask
from warpsmith.oracle.variations import move_weights


def declaring(work):
    return probe("x @ x.T", preamble=f"def get_work(model, x): return {work}")


def test_what_get_work_leaves_out_is_counted():
    moved, products = declaring("{'bytes': x.numel()}"), declaring("{'float8': 7}")
    assert (moved.least_bytes, moved.operations) == (16 * 32, {"float32": 2 * 16 * 16 * 32})
    assert (products.least_bytes, products.operations) == (4 * (16 * 32 + 16 * 16), {"float8": 7})


@pytest.mark.parametrize("work", ["5", "{'flops': 5}", "{'bytes': -1}", "{'half': float('nan')}", "{'half': x}"])
def test_a_declaration_that_makes_no_sense_is_refused(work):
    with pytest.raises(InvalidTask, match="get_work"):
        declaring(work)


@pytest.mark.parametrize(("queries", "keys"), [(8, 8), (5, 9), (9, 5)])
def test_a_causal_attention_counts_the_scores_that_it_sees_in_both_passes(queries, keys):
    q, k = (torch.randn(1, 2, length, 16, requires_grad=True) for length in (queries, keys))
    with Operations() as operations:
        F.scaled_dot_product_attention(q, k, k, is_causal=True).sum().backward()
    assert operations.counts == {"float32": (2 + 5) * 2 * 2 * 16 * torch.ones(queries, keys).tril().sum()}


@pytest.mark.parametrize(("dtype", "unit"), [(torch.bfloat16, "half"), (torch.float32, "float32")])
def test_an_attention_that_torch_does_unfused_in_float32_is_counted_in_its_own_type(dtype, unit):
    q = torch.randn(1, 2, 8, 16, dtype=dtype)
    with sdpa_kernel(SDPBackend.MATH), Operations() as operations:
        F.scaled_dot_product_attention(q, q, q, attn_mask=torch.randn(8, 8))
    assert operations.counts == {unit: 2 * 2 * 2 * 8 * 8 * 16}


def test_a_product_of_values_that_were_computed_in_float32_is_counted_so():
    x, weight = torch.randn(8, 16).bfloat16(), torch.randn(4, 16)
    with Operations() as operations:
        F.linear(x.float().exp(), weight)
    assert operations.counts == {"float32": 2 * 8 * 16 * 4}


def test_a_grouped_product_counts_each_row_once():
    x, weights = torch.randn(24, 16).bfloat16(), torch.randn(3, 32, 16).bfloat16()
    with Operations() as operations:
        F.grouped_mm(x, weights.mT, offs=torch.tensor([8, 8, 24], dtype=torch.int32))
    assert operations.counts == {"half": 2 * 24 * 16 * 32}


@pytest.mark.parametrize("queries", [7, 11, 20])
@pytest.mark.parametrize("mask", [None, "causal", "keys", "scores"])
def test_attention_in_parts_is_attention(monkeypatch, queries, mask):
    monkeypatch.setattr(stand_ins, "MOST_SCORES", 3 * 2 * 4 * 11)
    q, k, v = (torch.randn(2, *shape, 8, dtype=torch.float64) for shape in ((4, queries), (2, 11), (2, 11)))
    options = {"is_causal": mask == "causal", "scale": 0.5, "enable_gqa": True}
    masks = {"keys": torch.arange(11) < torch.tensor([3, 9]).view(2, 1, 1, 1), "scores": q[0, 0] @ k[0, 0].T}
    options["attn_mask"] = masks.get(mask)
    with stand_ins.StandIns():
        parts = F.scaled_dot_product_attention(q, k, v, **options)
    torch.testing.assert_close(parts, F.scaled_dot_product_attention(q, k, v, **options))


def test_fp8_goes_in_and_out_and_one_rounding_may_differ():
    problem = probe(
        "(x[0].float() * x[1] / 3).clamp(-448, 448).to(torch.float8_e4m3fn)",
        inputs="(torch.randn(64, 64).mul(30).to(torch.float8_e4m3fn), torch.rand(64, 1) + 0.5)",
    )

    def requantised(factor):
        return lambda x: (x[0].float() * (x[1] * factor)).bfloat16().clamp(-448, 448).to(torch.float8_e4m3fn)

    assert wrong_elements(problem, requantised(1 / 3)) == 0
    assert wrong_elements(problem, requantised(1 / 4)) > 0


def test_a_passing_lack_of_memory_does_not_make_the_truth_less_exact():
    preamble = """failures = [torch.OutOfMemoryError("another judge holds it")]
def once(x):
    if x.dtype == torch.float64 and failures:
        raise failures.pop()
    return x.exp()"""
    assert probe("once(x)", preamble=preamble).facts.truth == "the reference in float64"


def test_quantised_weights_are_not_those_that_a_constructor_makes():
    model, levels = torch.nn.Module(), torch.arange(64, dtype=torch.uint8).view(16, 4)
    model.packed = torch.nn.Parameter(levels.clone(), requires_grad=False)
    model.register_buffer("mask", levels.clone())
    move_weights(model, flip=False)
    assert not model.packed.equal(levels) and model.packed.sort(0).values.equal(levels) and model.mask.equal(levels)
