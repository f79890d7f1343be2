import pytest

from planstream import Agent
from planstream.compiler.read.reasoning import Reasoning, without_reasoning
from planstream.strategies import TreeOfThoughts
from planstream.testing import ScriptedModel

REPLIES = {
    "<think>a</think>b": "b",
    "\n<thinking>\na\n</thinking>\n\nb": "b",
    "a\n</think>\nb": "b",
    "<think>\nnever closed": "",
    "<think>a</think>End it with </think>.": "End it with </think>.",
    "End it with </think> when done.": "End it with </think> when done.",
    "<think> is a tag.": "<think> is a tag.",
    "So:\n```\n</think>\n```": "So:\n```\n</think>\n```",
    "So:\n<think>\na\n</think>\nb": "So:\n<think>\na\n</think>\nb",
    "<th": "<th",
}


@pytest.mark.parametrize(("reply", "words"), REPLIES.items())
def test_only_leading_reasoning_goes_however_the_reply_is_chunked(reply, words):
    reasoning, streamed = Reasoning(), ""
    for character in reply:
        more = reasoning.feed(character)
        streamed = more if reasoning.restarted else streamed + more
    assert without_reasoning(reply) == (streamed + reasoning.close()).strip() == words


@pytest.mark.parametrize("tag", ["think", "thinking"])
async def test_a_tree_of_thoughts_takes_no_step_from_reasoning(tag):
    model = ScriptedModel([f"<{tag}>\nAnswer: 1\n</{tag}>\nAnswer: 2"])
    assert (await Agent(model, strategy=TreeOfThoughts(check=bool)).run("task")).output == "2"
