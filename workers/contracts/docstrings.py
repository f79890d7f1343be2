"""Splits a docstring into the notes on its arguments, and all the rest.

A parser finds the notes, but drops the text that it has no place for. So the description is not the parser's:
it is the docstring itself, with only those notes cut out.
"""

import re
from collections.abc import Collection

import docstring_parser

_HEADING = r"(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params|Attributes)"
_EMPTY_SECTION = re.compile(rf"^{_HEADING}(?::\n(?!\s*^[ \t]+\S)|\n-+\n(?=\n|\Z))", re.MULTILINE)


def split_docstring(text: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Returns the description, and the note on each of the parameters `names` that has one."""
    parameters = docstring_parser.parse(text).params
    notes = {p.arg_name: p.description for p in parameters if p.description and p.arg_name in names}
    rest = text + "\n"
    for name, note in notes.items():
        label = rf"(?:[:@]\w+ (?:[^:\n]* )?)?{re.escape(name)}(?: *\(.*\))? *(?::|$)"
        words = r"\s+".join(map(re.escape, note.split()))
        rest = re.sub(rf"^[ \t]*{label}(?:.*\n)??\s*{words}[ \t]*\n", "", rest, count=1, flags=re.MULTILINE)
    return re.sub(r"\n{3,}", "\n\n", _EMPTY_SECTION.sub("", rest)).strip(), notes
