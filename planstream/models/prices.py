"""Works out what a model's tokens cost, from the list that genai-prices ships or the user's own price."""

import functools
import importlib
import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

from planstream.models.protocol import Finish, name_of
from planstream.models.sdks import require
from planstream.scheduler.errors import ModelError

Price: TypeAlias = Mapping[str, float]  # dollars for a million tokens of each kind

_KINDS = {"input", "output", "cache_read", "cache_write"}
_EXAMPLE = 'price={"input": 1.25, "output": 10}, in dollars for a million tokens'


def checked_price(price: Price | None) -> Price | None:
    """For a model that is being made. With no price it loads the list, which would stall a running loop."""
    if price is None:
        _price_list()
    elif not (
        isinstance(price, Mapping)
        and {"input", "output"} <= price.keys() <= _KINDS
        and all(isinstance(rate, int | float | Decimal) and rate >= 0 for rate in price.values())
    ):
        raise ValueError(f"give {_EXAMPLE}, perhaps with cache_read and cache_write, not {price!r:.80}")
    return price


def check_priced(model: object) -> None:
    """Raises `ModelError` unless the model has a price, as must each in a fallback list."""
    for one in getattr(model, "fallbacks", [model]):
        if cost_of(one, Finish(1, 1)) is None:
            if isinstance(getattr(one, "name", None), str):
                require("cost", "genai_prices")
            raise ModelError(
                f"Limits(cost=...) needs the price of {name_of(one)}, which is not known. Give the model "
                f"{_EXAMPLE}, or use Limits(tokens=...)."
            )


def cost_of(model: object, tokens: Finish) -> float | None:
    """In dollars, or None if the model has no known price."""
    read, written = tokens.cached_tokens, tokens.cache_write_tokens
    # A server that reports more cached tokens than input has left them out of it.
    fresh, output = max((tokens.input_tokens or 0) - read - written, 0), tokens.output_tokens or 0
    if (price := getattr(model, "price", None)) is not None:
        checked_price(price)
        counts = {"input": fresh, "output": output, "cache_read": read, "cache_write": written}
        return sum(count * float(price.get(kind, price["input"])) for kind, count in counts.items()) / 1e6
    listed = _listed(
        model,
        tokens.tier,
        input_tokens=fresh + read + written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(tokens.hour_cache_write_tokens, written),
    )
    return float(listed.total_price) if listed else None


def window_of(model: object) -> int | None:
    """The model's context window in tokens, if the list has it."""
    listed = _listed(model, None)
    return listed.model.context_window if listed else None


def _listed(model: object, tier: str | None, **counts: int) -> Any:
    name = getattr(model, "name", None)
    if not (isinstance(name, str) and (prices := _price_list())):
        return None
    context = {"service_tier": tier, "speed": tier} if tier else None  # OpenAI's word, and Anthropic's
    look_up = functools.partial(prices.calc_price, prices.Usage(**counts), name, price_context=context)
    # The address tells who bills, as for OpenRouter or Bedrock. An unknown one is taken to be a proxy.
    if url := getattr(model, "base_url", None):
        with suppress(LookupError):
            return look_up(provider_api_url=str(url))
    with suppress(LookupError):
        return look_up(provider_id=getattr(model, "provider", None))
    return None


@functools.cache
def _price_list() -> Any:
    if importlib.util.find_spec("genai_prices") is None:
        return None
    prices = importlib.import_module("genai_prices")
    prices.data_snapshot.get_snapshot()
    return prices
