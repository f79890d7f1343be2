"""The contract of a tool whose result was declared apart from it: by `returns=`, or in a file of shapes.

Such a tool was seldom written for a program to read. It returns JSON as text, and if it is on an MCP server,
a list comes as one block of content for each item, so that two hits are a list, one is a dict and none is
None. The declaration says what was meant, so each reading of the result is tried until one fits.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from planstream.workers.contracts.contract import Contract, Misfit, Schema, resolve
from planstream.workers.contracts.signature import ResultType
from planstream.workers.returned_errors import ReturnedError, error_in


class DeclaredResult:
    """A `Contract` that takes its arguments from another, and its result from a type or a JSON Schema.

    Args:
        in_blocks: Whether the result is the content of an MCP tool.
        is_read: Whether the tool is a read, of whose results fewer count as errors.
        raises_errors: Whether a returned error that does not fit fails the call in its own words.
    """

    def __init__(
        self,
        name: str,
        own: Contract,
        returns: Any,
        *,
        in_blocks: bool,
        is_read: bool,
        raises_errors: bool = True,
    ) -> None:
        self._own = own
        self._in_blocks = in_blocks
        self._error_in = partial(error_in, of_read=is_read)
        self._raises_errors = raises_errors
        self._check: Callable[[Any], Any]
        self.returns: Schema
        self.result_type = None if isinstance(returns, dict) else returns
        if isinstance(returns, dict):
            from planstream.workers.contracts.json_schema import SchemaContract

            schema = SchemaContract(name, "", {}, returns)
            self.returns, self._check = schema.returns, schema.check_result
        else:
            typed = ResultType(returns)
            self.returns, self._check = typed.schema, typed.check
        options = [resolve(option, self.returns) for option in self.returns.get("anyOf", [self.returns])]
        kinds = [option.get("type") for option in options]
        self._kinds = {one for kind in kinds for one in (kind if isinstance(kind, list) else [kind])}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def check_result(self, value: Any) -> Any:
        misfits, is_error = [], self._error_in(value) is not None
        for reading in self._readings(value, is_error=is_error):
            try:
                result = self._check(reading)
            except Misfit as misfit:
                misfits.append(misfit)
                continue
            # An object whose fields are all optional would fit, and lose its `error` on the way.
            if not (is_error and self._raises_errors) or self._error_in(result) is not None:
                return result
        raise ReturnedError.of(value) if is_error and self._raises_errors else misfits[0]

    def _readings(self, value: Any, *, is_error: bool) -> Iterator[Any]:
        if self._kinds <= {"string", "null"}:
            was_parsed = self._in_blocks and isinstance(value, dict | list)
            yield json.dumps(value, ensure_ascii=False, default=str) if was_parsed else value
            return
        parsed = _parsed(value)
        is_list = self._in_blocks and "array" in self._kinds and not is_error
        if is_list and parsed is None:
            yield []
        if is_list and not isinstance(parsed, list):
            yield from ([parsed], [value])
        yield parsed
        if parsed is not value:
            yield value
        if is_list and isinstance(parsed, list):
            yield from (list(map(_parsed, parsed)), [parsed])


class LearnedResult(DeclaredResult):
    """A `DeclaredResult` whose schema was learned from samples.

    Samples prove nothing of the next result, so one that does not fit is passed on, and fails no call.
    """

    def __init__(self, name: str, own: Contract, returns: Schema, *, in_blocks: bool, is_read: bool) -> None:
        super().__init__(name, own, returns, in_blocks=in_blocks, is_read=is_read, raises_errors=False)
        self.result_type = getattr(own, "result_type", None)

    def check_result(self, value: Any) -> Any:
        value = self._own.check_result(value)
        readings = list(self._readings(value, is_error=self._error_in(value) is not None))
        for reading in readings:
            with suppress(Misfit):
                self._check(reading)
                return reading
        return readings[0]


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
