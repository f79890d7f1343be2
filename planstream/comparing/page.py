"""Writes a comparison as one web page. It runs no script, and all text in it is escaped."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from urllib.parse import quote

from planstream.comparing.summary import Summary
from planstream.comparing.table import legend, rows_of
from planstream.comparing.tries import Try
from planstream.compiler.text import cut

LONGEST_TEXT = 400

PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<h1>{title}</h1>
<table id="summary">{summary}</table>
<p>{legend}</p>
<h2>Tasks</h2>
<label><input type="checkbox" id="filter"> Only those with a wrong or a slower try</label>
<table id="tasks">{tasks}</table>
</html>
"""


def page_of(summaries: Sequence[Summary], tasks: Mapping[str, Sequence[str]], tries: Sequence[Try]) -> str:
    header, *rows = rows_of(summaries)
    systems = header[1:]
    by_task: dict[str, list[Try]] = {}
    for one in tries:
        by_task.setdefault(one.task, []).append(one)
    listed = [_task(name, tasks[name], by_task[name], summaries) for name in tasks if name in by_task]
    return PAGE.format(
        title=escape(" against ".join([", ".join(systems[1:]), systems[0]]) if systems[1:] else systems[0]),
        style=resources.files(__package__).joinpath("page.css").read_text("utf-8"),
        summary=_header(header) + "".join(map(_figures, rows)),
        legend=escape(legend(systems[0])),
        tasks=_header(["Task", *systems]) + "\n".join(listed),
    )


def _header(names: Sequence[str]) -> str:
    return "<thead><tr>" + "".join(f'<th scope="col">{escape(name)}</th>' for name in names) + "</tr></thead>"


def _figures(row: Sequence[str]) -> str:
    cells = "".join(f"<td>{escape(cell)}</td>" for cell in row[1:])
    return f'<tr><th scope="row">{escape(row[0])}</th>{cells}</tr>\n'


def _task(name: str, messages: Sequence[str], tries: Sequence[Try], summaries: Sequence[Summary]) -> str:
    is_notable = any(name in summary.slower for summary in summaries) or not all(one.right for one in tries)
    heading = "" if name == messages[0] else f"<b>{_text(name)}</b>"
    asked = "".join(f"<div>{_text(message)}</div>" for message in messages)
    cells = (
        "".join(_try(one, name in summary.slower) for one in tries if one.system == summary.system)
        for summary in summaries
    )
    row = f'<th scope="row">{heading}{asked}</th>' + "".join(f"<td>{cell}</td>" for cell in cells)
    return f'<tr class="{"notable" if is_notable else "plain"}">{row}</tr>'


def _try(one: Try, is_slower: bool) -> str:
    verdict = "right" if one.right else "wrong"
    links = [f'<a href="./{quote(path)}">{number}</a>' for number, path in enumerate(one.traces, 1)]
    if len(links) == 1:
        links = [f'<a href="./{quote(one.traces[0])}">trace</a>']
    elif links:
        links.insert(0, "traces")
    seconds = (
        f'<span class="slower">{one.seconds:.2f} s, slower</span>' if is_slower else f"{one.seconds:.2f} s"
    )
    figures = [
        f'<b class="{verdict}">{verdict}</b>',
        f"{one.calls_in_series} in series",
        "" if one.silence is None else f"{one.silence:.2f} s of silence",
        seconds,
        " ".join(links),
    ]
    why = [] if one.right else [one.expected and f"Expected: {one.expected}", one.fault, one.error]
    said = f'<div class="said">{_text(one.output)}</div>'
    said += "".join(f'<div class="said wrong">{_text(line)}</div>' for line in why if line)
    return f'<div class="try">{" &middot; ".join(filter(None, figures))}{said}</div>'


def _text(text: str) -> str:
    return escape(cut(text, LONGEST_TEXT))
