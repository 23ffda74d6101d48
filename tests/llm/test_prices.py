"""Tokens and dollars, from each provider's way of counting."""

import pytest
from samples import SQUARE

from warpsmith.llm.model import Question
from warpsmith.llm.prices import dollars, usage_of
from warpsmith.records import Message, Reply, Usage

LOCAL = "http://127.0.0.1:11434/v1"
COUNTS = {"prompt_tokens": 100, "completion_tokens": 100}


def usage(told, model="gpt-4o"):
    question = Question(SQUARE, "cpp", 0, (Message(role="user", content="x" * 300),))
    return usage_of(told, question, Reply(text="word " * 600), model, LOCAL)


def test_thinking_that_is_only_in_the_total_is_counted_and_priced():
    counted = usage(COUNTS | {"total_tokens": 15200})
    assert (counted.tokens, counted.reasoning_tokens) == (15200, 15000)
    assert counted.dollars == pytest.approx(100 * 2.5e-6 + 15100 * 10e-6)


def test_thinking_that_is_part_of_the_completion_is_not_counted_twice():
    assert usage(COUNTS | {"total_tokens": 200, "completion_tokens_details": {"reasoning_tokens": 80}}).tokens == 200


@pytest.mark.parametrize("told", [{}, {"prompt_tokens": 0, "completion_tokens": 0, "cost": 0}, {"prompt_tokens": "?"}])
def test_usage_of_zero_is_estimated(told):
    counted = usage(told)
    assert (counted.input_tokens, counted.output_tokens, counted.estimated) == (100, 1000, True)
    assert counted.dollars == pytest.approx(100 * 2.5e-6 + 1000 * 10e-6)


@pytest.mark.parametrize(
    ("fields", "total"),
    [({"cost": 0.01, "is_byok": True}, 0.21), ({"cost": 0}, 0.2), ({"cost": 0.2, "is_byok": False}, 0.2)],
)
def test_what_the_users_own_key_was_billed_is_added_to_the_routers_fee(fields, total):
    told = COUNTS | fields | {"cost_details": {"upstream_inference_cost": 0.2}}
    assert usage(told).dollars == pytest.approx(total)


@pytest.mark.parametrize("details", ["prompt_tokens_details", "input_tokens_details"])
def test_writing_to_the_cache_costs_more(details):
    written = usage(COUNTS | {details: {"cache_write_tokens": 100}}, "gpt-6.2-sol")
    assert written.dollars - usage(COUNTS, "gpt-6.2-sol").dollars == pytest.approx(100 * 0.5e-6)


@pytest.mark.parametrize("model", ["deepseek-r1:14b", "deepseek-r1", "mistral-nemo", "gpt-oss-120b"])
def test_open_weights_at_an_unknown_address_are_not_priced_as_hosted(model):
    assert dollars(Usage(input_tokens=1000), model, LOCAL) is None


def test_a_proxy_for_a_hosted_model_has_its_price():
    assert dollars(Usage(input_tokens=1000), "deepseek-chat", "http://127.0.0.1:4000/v1") > 0


def test_the_same_name_has_a_price_at_its_makers_address():
    assert dollars(Usage(input_tokens=1000), "deepseek-r1", "https://api.deepseek.com") > 0
