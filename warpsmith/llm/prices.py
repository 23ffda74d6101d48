"""What a reply cost."""

import contextlib
import warnings
from typing import Any

import genai_prices

from warpsmith.llm.fields import as_amount, as_dict
from warpsmith.llm.model import Question
from warpsmith.records import Reply, Usage

# Code runs to about three characters a token, so this errs towards too many.
CHARS_PER_TOKEN = 3
# Nobody else can run these makers' models, so an unknown address that serves one is a proxy for them.
_CLOSED_MAKERS = ("openai", "anthropic", "google", "x-ai")
_OLLAMA_PORT = ":11434"


def _tokens(told: dict[str, Any], question: Question, reply: Reply) -> Usage:
    """A count that is missing or zero is estimated from the text."""
    inputs = as_dict(told.get("prompt_tokens_details") or told.get("input_tokens_details"))
    outputs = as_dict(told.get("completion_tokens_details") or told.get("output_tokens_details"))
    sent = int(as_amount(told.get("prompt_tokens") or told.get("input_tokens")))
    received = int(as_amount(told.get("completion_tokens") or told.get("output_tokens")))
    reasoning = int(as_amount(outputs.get("reasoning_tokens")))
    estimated = not sent or not (received or reasoning)
    if not sent:
        prompt = [message.content for message in question.messages] + [repr(step) for step in question.steps]
        sent = sum(map(len, prompt)) // CHARS_PER_TOKEN
    if not received:
        parts = [reply.text, *(call.arguments for call in reply.calls)]
        if reply.reasoning not in reply.text:
            parts.append(reply.reasoning)
        received = sum(map(len, parts)) // CHARS_PER_TOKEN
    # Gemini and xAI count thinking only in the total.
    hidden = max(0, int(as_amount(told.get("total_tokens"))) - sent - received)
    if not hidden and reasoning > received:
        hidden = reasoning
    return Usage(
        input_tokens=sent,
        output_tokens=received + hidden,
        cached_tokens=int(as_amount(inputs.get("cached_tokens"))),
        cache_write_tokens=int(as_amount(inputs.get("cache_write_tokens"))),
        reasoning_tokens=max(reasoning, hidden),
        estimated=estimated,
    )


def _billed(told: dict[str, Any]) -> float | None:
    """OpenRouter says what it charged. With the user's own key that is its fee, and the provider bills the rest."""
    if not isinstance(told.get("cost"), int | float):
        return None
    charged = as_amount(told["cost"])
    upstream = as_amount(as_dict(told.get("cost_details")).get("upstream_inference_cost"))
    return charged + upstream if told.get("is_byok", upstream > charged) else charged


def dollars(usage: Usage, model: str, url: str | None, *, batch: bool = False) -> float | None:
    """None if the price is not known, which is not the same as free."""
    read = min(usage.cached_tokens, usage.input_tokens)
    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - read),
        output_tokens=usage.output_tokens,
    )
    context = {"processing": "batch"} if batch else None
    is_ollama = _OLLAMA_PORT in (url or "")  # it gives open weights the very names that their makers' APIs use
    for address in dict.fromkeys((url, None)):
        with contextlib.suppress(LookupError, ValueError), warnings.catch_warnings(action="ignore"):
            price = genai_prices.calc_price(counted, model, provider_api_url=address, price_context=context)
            # Open weights may be running on the user's own machine, under a name much like the hosted one's.
            is_hosted = price.provider.id in _CLOSED_MAKERS or (price.model.id == model and not is_ollama)
            if address or (is_hosted and not model.startswith("gpt-oss")):
                return float(price.total_price)
    return None


def usage_of(
    told: dict[str, Any], question: Question, reply: Reply, model: str, url: str | None, *, batch: bool = False
) -> Usage:
    """`told` is the server's own account, in either API's words."""
    usage, billed = _tokens(told, question, reply), _billed(told)
    if billed is None or (usage.estimated and not billed):
        billed = dollars(usage, model, url, batch=batch)
    return usage.model_copy(update={"dollars": billed})
