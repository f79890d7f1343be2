import json

import pytest

from planstream import Agent
from planstream.testing import ScriptedModel
from tests.conftest import new_store


@pytest.fixture(params=["sqlite", "postgres", "json"])
def reopen(request, tmp_path):
    """Gives the same chat from a new agent each time, as a new process would have it."""
    store = None if request.param == "json" else new_store(request, tmp_path)
    chats = []

    def reopened(replies, tools, **options):
        reopened.model = ScriptedModel(replies)
        agent = Agent(reopened.model, tools, store=store, **options)
        state = json.loads(json.dumps(chats[-1].state)) if chats and not store else None
        chats.append(agent.chat("user-7" if store or state else None, state=state))
        return chats[-1]

    return reopened
