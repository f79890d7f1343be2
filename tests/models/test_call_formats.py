"""Calls that a local model writes as text are read alike, however the reply is cut into pieces."""

import pytest

from planstream.models.call_formats import LISTED, TAGGED, CallReader, format_of

A, B = '{"name": "a", "arguments": {"x": "</tool_call>"}}', '{"arguments": {}, "name": "b"}'
CALLS = [("a", '{"x": "</tool_call>"}'), ("b", "{}")]


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("reply", "words", "calls"),
    [
        (f"<tool_call>\n{A}\n</tool_call>\n<tool_call>\n{B}\n</tool_call>", "", CALLS),
        (f"Wait. <tool_call>{A}\n{B}", "Wait. ", CALLS),
        (f"<|tool_call|>[{A}, {B}]", "", CALLS),
        (f" [{A}, {B}]", "", CALLS),
        (f"<tool_call>{A}</tool_call> Asked. <tool_call>{B}</tool_call>", "", CALLS),
        (f"Wait. <tool_call>{A}</tool_call><tool_call>{B}</tool_call> It is 120.", "Wait. ", CALLS),
        ("<tool_call> No need.", "No need.", []),
        ('<tool_call>{"name": "a", "arguments": "{}"}', "", [("a", "{}")]),
        ('<tool_call>{"name": "a", "arguments": {x}}', "", [("a", '{"name": "a", "arguments": {x}}')]),
        ('<tool_call>{"name": "a", "x": 1}', "", [("a", '{"x": 1}')]),
        ('[{"name": "Ann"}]', '[{"name": "Ann"}]', []),
        ('{"name": "a", "age": 3}', '{"name": "a", "age": 3}', []),
        ("1 < 2 <tool", "1 < 2 <tool", []),
        (f"Like this: {A}", f"Like this: {A}", []),
    ],
)
def test_words_and_calls_are_told_apart(reply, words, calls, size):
    reader = CallReader(["a", "b"])
    pieces = [piece for i in range(0, len(reply), size) for piece in reader.feed(reply[i : i + size])]
    pieces += reader.close()
    assert "".join(piece for piece in pieces if isinstance(piece, str)).strip() == words.strip()
    assert [(piece.name, piece.arguments) for piece in pieces if not isinstance(piece, str)] == calls


def test_a_call_is_given_before_the_next_is_written():
    assert [use.name for use in CallReader(["a"]).feed(f'<|tool_call|>[{A}, {{"na')] == ["a"]


def test_a_template_that_writes_calls_is_left_to_the_server():
    templates = ["<tool_call>", "<|tool_call|>", "<tool_call>{{ message.tool_calls }}", ""]
    assert list(map(format_of, templates)) == [TAGGED, LISTED, None, None]
