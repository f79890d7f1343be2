"""The examples use the model that PLANSTREAM_MODEL names. With none, they use a scripted one."""

import os
import sys
from collections.abc import Callable

from planstream.models import Model, Request
from planstream.testing import ScriptedModel


def model_or_script(reply: Callable[[str], str]) -> Model | str:
    """`reply` gets the last message."""
    if name := os.environ.get("PLANSTREAM_MODEL"):
        return name
    print("The model is scripted. For a real one, set PLANSTREAM_MODEL=openai:NAME.", file=sys.stderr)

    def scripted(request: Request) -> str:
        return reply(request.messages[-1]["content"])

    return ScriptedModel(scripted, first_token=0.3, tokens_per_second=120)
