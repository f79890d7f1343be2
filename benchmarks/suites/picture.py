"""Draws one task under each system on one time axis, as SVG. It shows times, and no text of the task.

A system's messages are laid end to end, each up to its last word, so the user's own time is left out.
"""

import itertools
import math

NAMES = {
    "loop": "Tool loop",
    "code": "Code mode",
    "compiler": "planstream",
    "untrusted": "planstream, marked",
}
COLOURS = {"silence": "#fbdcd5", "model": "#4c72b0", "tools": "#dd8452", "words": "#3c9a5f"}
WIDTH, LEFT, RIGHT, TOP, BAND, LANE = 900, 150, 20, 44, 78, 18


def draw(path, tries):
    """`tries` has one task's try for each system."""
    longest = max(done.figures.seconds for done in tries.values()) or 1
    scale, bottom = (WIDTH - LEFT - RIGHT) / longest, TOP + BAND * len(tries)
    shapes = [_box(0, 0, WIDTH, bottom + 40, "#fff")]
    for place, (label, colour) in enumerate(COLOURS.items()):
        shapes += [_box(LEFT + 90 * place, 13, 14, 14, colour), _text(LEFT + 90 * place + 20, 25, label)]
    shapes += [_box(LEFT + 366, 11, 1.5, 18, "#222"), _text(LEFT + 376, 25, "the user sends a message")]
    for place, (system, done) in enumerate(tries.items()):
        top, x = TOP + BAND * place, LEFT
        shapes.append(_text(10, top + 26, NAMES[system], 'font-weight="bold"'))
        shapes.append(_text(10, top + 45, f"{done.figures.silence:.1f} s of silence"))
        for exchange in done.exchanges:
            shapes += _exchange(exchange, x, top, scale)
            x += exchange.seconds * scale
    shapes.append(_box(LEFT, bottom, longest * scale, 1, "#222"))
    for second in range(0, int(longest) + 1, math.ceil(longest / 12)):
        x = LEFT + second * scale
        shapes += [
            _box(x, bottom, 1, 5, "#222"),
            _text(x, bottom + 20, f"{second} s", 'text-anchor="middle"'),
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 40}" role="img" '
        'font-family="sans-serif" font-size="13"><title>One conversation under each system</title>'
    )
    path.write_text("\n".join([opening, *shapes, "</svg>\n"]), "utf-8")


def _exchange(exchange, x, top, scale):
    remarks = [list(words) for _, words in itertools.groupby(exchange.words, key=lambda word: word.message)]
    lanes = {
        "model": [(call.began, call.ended) for call in exchange.model_calls],
        "tools": [(call.began, call.ended) for call in exchange.tool_calls],
        "words": [(words[0].at, words[-1].at) for words in remarks],
    }
    yield _box(x, top, exchange.silence * scale, 3 * LANE + 10, COLOURS["silence"])
    for lane, (label, spans) in enumerate(lanes.items()):
        for span in spans:
            start, end = (min(max(at - exchange.sent, 0), exchange.seconds) * scale for at in span)
            width = max(
                end - start - 1, 3
            )  # a gap parts calls in a row, and a whole answer at once still shows
            yield _box(x + min(start, end - width), top + 7 + lane * LANE, width, LANE - 4, COLOURS[label])
    yield _box(x, top, 1.5, 3 * LANE + 10, "#222")


def _box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x, y, text, style=""):
    return f'<text x="{x:.1f}" y="{y}" fill="#222" {style}>{text}</text>'
