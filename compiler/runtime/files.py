"""Finds the files of a run by the names that stand for them in text."""

from typing import Any

from planstream.compiler.runtime.nodes import has_value, value_of
from planstream.compiler.runtime.workspace import Workspace
from planstream.workers.backends.remote import as_fetched
from planstream.workers.documents import Document, files_in
from planstream.workers.images import Image


def files_of(workspace: Workspace, *, untrusted: bool) -> dict[str, Image | Document]:
    """Those in the whole run's results, and in the variables that a task or a chat has brought into it."""
    operands: list[Any] = list(workspace.driver.calls)
    scope: Workspace | None = workspace
    while scope:
        operands += scope.bindings.variables.values()
        scope = scope.outer
    return {
        file.name: file
        for operand in filter(has_value, operands)
        if untrusted or not workspace.trust.is_marked(getattr(operand, "origin", None))
        for file in files_in(as_fetched(value_of(operand)))
    }
