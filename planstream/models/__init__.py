"""The adapters for language models. None of their SDKs or runtimes is imported until it is used."""

from planstream.models.anthropic import AnthropicModel
from planstream.models.local import LocalModel
from planstream.models.names import as_model
from planstream.models.openai import OpenAIModel
from planstream.models.openai_responses import OpenAIResponsesModel
from planstream.models.profile import profile_of
from planstream.models.protocol import Finish, Message, Model, Request, Source, ToolUse
from planstream.models.pydantic_ai import PydanticAIModel

__all__ = [
    "AnthropicModel",
    "Finish",
    "LocalModel",
    "Message",
    "Model",
    "OpenAIModel",
    "OpenAIResponsesModel",
    "PydanticAIModel",
    "Request",
    "Source",
    "ToolUse",
    "as_model",
    "profile_of",
]
