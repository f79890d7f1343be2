"""Models. None of their SDKs or runtimes is imported until it is used."""

from planstream.models.local import LocalModel
from planstream.models.openai import OpenAIModel
from planstream.models.protocol import Finish, Message, Model, Request

__all__ = ["Finish", "LocalModel", "Message", "Model", "OpenAIModel", "Request"]
