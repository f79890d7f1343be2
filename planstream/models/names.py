"""Turns a name such as "openai:NAME" or "local" into a model."""

from typing import Any

from planstream.models.anthropic import AnthropicModel
from planstream.models.local import LocalModel
from planstream.models.openai import OpenAIModel
from planstream.models.protocol import Model
from planstream.models.pydantic_ai import PydanticAIModel

PROVIDERS: dict[str, Any] = {
    "openai": OpenAIModel,
    "anthropic": AnthropicModel,
    "pydantic-ai": PydanticAIModel,
    "local": LocalModel,
}


def as_model(model: Model | str) -> Model:
    if hasattr(model, "request_stream"):
        return PydanticAIModel(model)
    if not isinstance(model, str):
        if not hasattr(model, "stream") or hasattr(model, "ainvoke"):
            raise TypeError(
                f"a model is a name, or an object with stream(request), not {type(model).__name__}"
            )
        return model
    if model == "local":
        return LocalModel()
    provider, _, name = model.partition(":")
    if provider not in PROVIDERS or not name:
        raise ValueError(
            f"there is no model {model!r}. Use openai:NAME, anthropic:NAME, pydantic-ai:PROVIDER:NAME, "
            "local or local:REPO_OR_PATH."
        )
    made: Model = PROVIDERS[provider](name)
    return made


def optional_model(model: Model | str | None) -> Model | None:
    return None if model is None else as_model(model)
