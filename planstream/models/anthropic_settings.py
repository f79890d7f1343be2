"""Works out the settings of a request to a Claude model, and refuses at once those that its API would.

The rules go by the model's name. A name that is not Claude's, as on another server, is held to none of them.
"""

import re
from typing import Any

ANSWER_TOKENS = 8192
THINKING_TOKENS = 32_000  # with the answer. No model that thinks has a lower maximum.
BINDING_BETA = "thinking-binding-controls-2026-08-01"

_SAMPLING = ("temperature", "top_p", "top_k")
_THINKS_UNASKED = r"claude-(?:fable|mythos|(?:opus|sonnet|haiku)-(?:[5-9]|\d\d)(?!\d))"
_TAKES_NO_SAMPLING = rf"{_THINKS_UNASKED}|claude-opus-4-[78](?!\d)"
_TAKES_ONE_SAMPLING = r"claude-(?:opus|sonnet|haiku)-4-[56](?!\d)"
TAKES_A_SCHEMA = rf"{_THINKS_UNASKED}|claude-(?:opus|sonnet|haiku)-4-[5-9](?!\d)|claude-opus-4-1(?!\d)"


def completed(name: str, given: dict[str, Any], client: object) -> dict[str, Any]:
    """The keywords for the SDK. Raises `ValueError` for settings that the model is known to refuse."""
    settings = {key: value for key, value in given.items() if value is not None or key == "timeout"}
    thinking = thinking_of(settings)
    thinks = thinking.get("type") in ("enabled", "adaptive")
    budget = thinking.get("budget_tokens", 0)
    if budget:
        settings.setdefault("max_tokens", budget + ANSWER_TOKENS)
    elif thinks or (not thinking and re.search(_THINKS_UNASKED, name)):
        settings.setdefault("max_tokens", THINKING_TOKENS)
    headers = [settings.get("extra_headers"), getattr(client, "default_headers", None)]
    if settings.setdefault("max_tokens", ANSWER_TOKENS) <= budget and "interleaved" not in str(headers):
        raise ValueError(
            f"max_tokens={settings['max_tokens']} includes the thinking, so it must be more than "
            f"budget_tokens={budget}. Raise it, or leave it out."
        )
    if sampling := {key: settings.pop(key) for key in _SAMPLING if key in settings}:
        _check_sampling(name, sampling, thinks=thinks)
        # The API takes these, but the SDK has no keywords for them.
        settings["extra_body"] = {**sampling, **settings.get("extra_body", {})}
    return settings


def thinking_of(settings: dict[str, Any]) -> dict[str, Any]:
    return dict(settings.get("extra_body", {}).get("thinking") or settings.get("thinking") or {})


def dropping_stale_thinking(settings: dict[str, Any], client: Any) -> dict[str, Any] | None:
    """Settings that ask the API to drop thinking whose prefix has changed, or None if it cannot be asked."""
    thinking: dict[str, Any] = {"type": "adaptive", **thinking_of(settings)}
    if thinking["type"] != "adaptive":
        return None
    headers = {key.lower(): value for key, value in settings.get("extra_headers", {}).items()}
    betas = headers.get("anthropic-beta") or client.default_headers.get("anthropic-beta")
    thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    return {
        **settings,
        "extra_headers": {**headers, "anthropic-beta": f"{betas},{BINDING_BETA}" if betas else BINDING_BETA},
        "extra_body": {**settings.get("extra_body", {}), "thinking": thinking},
    }


def _check_sampling(name: str, sampling: dict[str, Any], *, thinks: bool) -> None:
    if re.search(_TAKES_NO_SAMPLING, name):
        raise ValueError(f"{name} takes no {' or '.join(sampling)}. Leave that out.")
    if re.search(_TAKES_ONE_SAMPLING, name) and {"temperature", "top_p"} <= sampling.keys():
        raise ValueError(f"{name} takes temperature or top_p, but not both. Leave one out.")
    is_free = sampling.get("temperature", 1) == 1 and sampling.get("top_p", 1) >= 0.95
    if thinks and "claude" in name and ("top_k" in sampling or not is_free):
        raise ValueError(
            f"while it thinks, {name} takes no top_k, no temperature but 1, and no top_p under 0.95. "
            "Leave that out, or turn thinking off."
        )
