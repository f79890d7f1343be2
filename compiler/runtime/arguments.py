"""The work on arguments that the calls of one plan share.

`[rank(table, row.id) for row in table]` gives one large value to many calls. It is weighed, validated and
digested for the first, and the others use that. No value of a plan is ever changed in place, and a tool gets
a copy when its call starts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from planstream.compiler.compute.cost import PER_VISIT, check_exportable, weigh
from planstream.workers.contracts.contract import Misfit
from planstream.workers.identity import Identities
from planstream.workers.isolation import IMMUTABLE
from planstream.workers.tool import AnyTool

LARGE = 64 * PER_VISIT


class Arguments:
    """What is known of the values that a workspace's current plan has passed to calls, by their addresses."""

    def __init__(self) -> None:
        self.identities = Identities()
        self._weights: dict[int, int] = {}
        self._weighed: list[Any] = []  # kept, so that nothing else takes their addresses
        self._checked: dict[tuple[AnyTool, str, int], Any] = {}

    def forget(self) -> None:
        """Between plans, a strategy's own code may change a value."""
        self.identities.forget()
        self._weights, self._weighed, self._checked = {}, [], {}

    def weigh(self, value: Any) -> None:
        """Note the size of a tool's result, which may be passed on whatever it is."""
        self._weighed.append(value)
        weigh(value, self._weights)

    def admit(self, value: Any) -> None:
        """Note the size of a value that a plan has built, and refuse one that is too large."""
        self._weighed.append(value)
        check_exportable(value, self._weights)

    def check(self, tool: AnyTool, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the tool should get them. Raises `ContractError`."""
        if not self._weights:
            return tool.check(arguments)
        large = {
            name: self._check_once(tool, name, value)
            for name, value in arguments.items()
            if type(value) not in IMMUTABLE and self._weights.get(id(value), 0) >= LARGE
        }
        return tool.check(arguments, large)

    def _check_once(self, tool: AnyTool, name: str, value: Any) -> Any:
        key = tool, name, id(value)
        if key not in self._checked or isinstance(self._checked[key], Iterator):  # which one reader uses up
            try:
                self._checked[key] = tool.contract.check_argument(name, value)
            except Misfit as misfit:
                raise tool.refusal(misfit) from None
        return self._checked[key]
