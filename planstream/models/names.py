"""Turns a name such as "openai:NAME" or "local" into a model."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from planstream.models.anthropic import AnthropicModel
from planstream.models.fallback import Fallback
from planstream.models.local import LocalModel
from planstream.models.openai import OpenAIModel
from planstream.models.openai_responses import OpenAIResponsesModel
from planstream.models.protocol import Model
from planstream.models.pydantic_ai import PydanticAIModel

Models: TypeAlias = Model | str | Sequence[Model | str]  # a list is tried in order

PROVIDERS: dict[str, Any] = {
    "openai": OpenAIModel,
    "openai-responses": OpenAIResponsesModel,
    "anthropic": AnthropicModel,
    "pydantic-ai": PydanticAIModel,
    "local": LocalModel,
}


def as_model(model: Models) -> Model:
    """The model for a name, or for a list of models to try in order. A model comes back as it is."""
    if isinstance(model, Sequence) and not isinstance(model, str):
        if not model:
            raise ValueError("the list of models is empty. Put at least one in it.")
        return Fallback(list(map(as_model, model))) if len(model) > 1 else as_model(model[0])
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
            f"there is no model {model!r}. Use openai:NAME, openai-responses:NAME, anthropic:NAME, "
            "pydantic-ai:PROVIDER:NAME, local or local:REPO_OR_PATH."
        )
    made: Model = PROVIDERS[provider](name)
    return made
