"""What a reply cost."""

import contextlib
import warnings

import genai_prices

from warpsmith.records import Usage

# Code runs to about three characters a token, so this errs towards too many.
CHARS_PER_TOKEN = 3


def dollars(usage: Usage, model: str, url: str) -> float | None:
    """None if the model's price is not known, which is not the same as free."""
    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=min(usage.cached_tokens, usage.input_tokens),
        output_tokens=usage.output_tokens,
    )
    for provider in (url, None):
        with contextlib.suppress(LookupError, ValueError), warnings.catch_warnings(action="ignore"):
            return float(genai_prices.calc_price(counted, model, provider_api_url=provider).total_price)
    return None
