"""Probing tasks in this process, with no judge."""

import pytest
import torch
from oracles import probe, wrong_elements

from warpsmith.oracle.export_facts import export_facts, refined_call
from warpsmith.oracle.reference import InvalidTask


def variations(problem):
    return [trial.variation.name for trial in problem.trials]


def test_floats_are_varied_in_every_way_and_held_to_float64():
    problem = probe("x * x + 1")
    assert variations(problem) == ["plain", "signed", "large", "small", "spiked"]
    assert (problem.facts.truth, problem.facts.tolerance) == ("the reference in float64", 1e-4)


def test_an_input_that_must_be_positive_keeps_its_sign():
    assert "signed" not in variations(probe("x.log()", "torch.rand(16, 32) + 0.1"))


@pytest.mark.parametrize(
    "call",
    [
        "torch.multinomial(x, 1)",
        "torch.bernoulli(x)",
        "torch.empty_like(x).bernoulli_(x)",
        "torch.poisson(x)",
        "torch.nn.functional.binary_cross_entropy(x, x.detach().round())",
        "torch._assert_async((x > 0).all()) or 0",
    ],
)
def test_no_varied_input_reaches_an_operator_that_would_assert_on_a_gpu(call):
    preamble = f"""
def strictly(x):
    try:
        return {call}
    except RuntimeError as error:
        raise SystemExit(f"on a GPU this would have ended the judge: {{error}}")
"""
    found = variations(probe("x + strictly(x) * 0", "torch.rand(16, 32) * 0.9 + 0.05", preamble=preamble))
    assert "small" in found and "signed" not in found


@pytest.mark.parametrize(
    ("forward", "says"),
    [("x * 0", "always zero"), ("x * 0 + 3", "one constant"), ("x * 0 + torch.arange(32)", "does not depend")],
)
def test_a_task_that_needs_no_work_is_invalid(forward, says):
    with pytest.raises(InvalidTask, match=says):
        probe(forward)


def test_weights_leave_their_defaults():
    problem = probe("x * self.gain + self.shift", weights={"gain": "torch.ones(32)", "shift": "torch.zeros(32)"})
    assert (problem.weights["gain"] != 1).all() and (problem.weights["shift"] != 0).all()


def test_rounding_passes_and_an_approximation_does_not():
    problem = probe("torch.nn.functional.gelu(x)")
    assert wrong_elements(problem, lambda x: x / 2 * (1 + torch.erf(x * 0.5**0.5))) == 0
    assert wrong_elements(problem, lambda x: torch.nn.functional.gelu(x, approximate="tanh")) > 0


def test_the_call_is_described_with_its_writes_aliases_and_varying_sizes():
    inputs = "{'a': torch.randn(8, 4).t(), 'b': torch.randn(random.randint(2, 999)), 'n': 3}"
    call = refined_call(probe("x['a'].add_(x['n']), {'twice': x['b'] * 2}", inputs))
    a, b, n = call.input_leaves
    assert (a.name, a.stride, a.written, a.varying) == ("x['a']", (1, 4), True, ())
    assert (b.written, b.varying, n.text, n.varies) == (False, (0,), "3", False)
    assert [(leaf.name, leaf.same_as) for leaf in call.output_leaves] == [
        ("output[0]", "x['a']"),
        ("output[1]['twice']", None),
    ]


def test_a_call_whose_rank_changes_has_no_one_form():
    problem = probe("x * x + 1", "torch.randn([4] * (4 + next(count) % 2))", preamble="count = itertools.count()")
    assert "rank or dtype" in problem.facts.call.irregular


@pytest.mark.parametrize(("forward", "matters"), [("x + 1", False), ("torch.dropout(x, 0.5, self.training)", True)])
def test_an_export_learns_whether_training_mode_matters(forward, matters):
    assert export_facts(probe(forward), "default").training_matters is matters
