"""Keeps a plan's variables from one message of a chat to the next."""

import json
from collections import Counter, defaultdict
from types import GenericAlias
from typing import Any

from planstream.chats.sharing import joined, shared_in
from planstream.chats.state import Variable
from planstream.compiler.compute.changes import Default
from planstream.compiler.runtime.frames import UNBOUND
from planstream.compiler.runtime.leaks import EARLIER_RESULT, Leaks
from planstream.compiler.runtime.nodes import has_value, value_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.resume.encoding import Unstorable, decode, encode
from planstream.scheduler.node import Node
from planstream.workers.backends.remote import as_fetched

MAX_SIZE = 300_000_000  # of one variable, as `encode` counts it


class Variables:
    """The variables of one run's workspace. Making it gives that workspace the chat's.

    Attributes:
        unkept: For each variable that does not last, what it held that could not be stored.
    """

    def __init__(self, workspace: Workspace, stored: dict[str, Variable]) -> None:
        self._workspace, self._stored = workspace, stored
        self.unkept: dict[str, str] = {}
        objects: dict[int, Any] = {}
        self._restored: dict[str, Any] = {}  # the operand of each
        types = [getattr(tool.contract, "result_type", None) for tool in workspace.catalog.tools.values()]
        for name, variable in sorted(stored.items()):  # in the order in which `shared_in` met them
            try:
                value = joined(
                    _restored(variable, GenericAlias(tuple, tuple(types))), variable.shared, objects
                )
            except Unstorable:  # its class has gone, and the model is told so if it uses the name
                workspace.bindings.lost.add(name)
                continue
            origin = EARLIER_RESULT if variable.private else None
            workspace.define_result(name, value, origin, untrusted=variable.untrusted)
            if variable.untrusted and not variable.private:
                Leaks.of(workspace).earlier.append(value)
            self._restored[name] = workspace.bindings.variables[name]

    def changed(self) -> dict[str, Variable | None]:
        """Those that the run has assigned, that now share other objects or, with None, that it has lost."""
        variables, shapes = self._workspace.bindings.variables, self._workspace.bindings.shapes
        changed: dict[str, Variable | None] = {name: None for name in self._restored if name not in variables}
        kept: dict[str, Variable] = {}
        for name, operand in variables.items():
            if operand is self._restored.get(name, UNBOUND):
                kept[name] = self._stored[name]
                continue
            changed[name] = None
            if has_value(operand) and name in shapes:
                try:
                    changed[name] = kept[name] = self._variable_of(operand)
                except Unstorable as what:
                    self.unkept[name] = str(what)
        for name, shared in shared_in({name: as_fetched(value_of(variables[name])) for name in kept}).items():
            if shared != kept[name].shared:
                changed[name] = kept[name].model_copy(update={"shared": shared})
        return changed

    def _variable_of(self, operand: Any) -> Variable:
        trust, origin = self._workspace.trust, operand.origin if isinstance(operand, Node) else None
        variable = _stored(as_fetched(value_of(operand)))
        variable.untrusted = trust.is_marked(origin)
        is_as_returned = isinstance(operand, ToolCall) and operand.callee.untrusted
        variable.private = not is_as_returned and (
            trust.has_read or Leaks.of(self._workspace).is_private(origin)
        )
        return variable


def _stored(value: Any) -> Variable:
    variable = Variable(value=(data := encode(value, MAX_SIZE)), size=len(json.dumps(data)))
    if type(value) is Counter:
        variable.kind = "Counter"
    elif type(value) is defaultdict and isinstance(value.default_factory, Default):
        variable.kind, variable.default = "defaultdict", _stored(value.default_factory.template)
    return variable


def _restored(variable: Variable, hint: Any) -> Any:
    return _with_kind(decode(variable.value, hint), variable, hint)


def _with_kind(value: Any, variable: Variable, hint: Any) -> Any:
    if variable.kind == "Counter" and isinstance(value, dict):
        return Counter(value)
    if variable.default and isinstance(value, dict):
        items = {key: _with_kind(item, variable.default, hint) for key, item in value.items()}
        return defaultdict(Default(_restored(variable.default, hint)), items)
    return value
