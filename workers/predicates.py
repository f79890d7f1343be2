"""Functions that are asked about a call, such as `approval=lambda amount: amount > 100`."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any


def call_by_name(function: Callable[..., object], arguments: Mapping[str, Any]) -> object:
    """Call it with those of the arguments that it names, or with all of them if it has `**`."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function(**arguments)
    # An optional argument that the call leaves out may have no default to give.
    required = {name: None for name, parameter in parameters.items() if parameter.default is parameter.empty}
    return function(**required | {name: value for name, value in arguments.items() if name in parameters})


def check_names(tool: str, function: Callable[..., object], arguments: Collection[str]) -> None:
    """Raise if the function needs an argument that the tool does not have."""
    parameters = inspect.signature(function).parameters
    gets_any = any(name in arguments or p.kind is p.VAR_KEYWORD for name, p in parameters.items())
    for name, parameter in parameters.items():
        # A default excuses a name only beside one that is right, since it may be a misspelling.
        has_default = parameter.default is not parameter.empty
        is_optional = parameter.kind is parameter.VAR_KEYWORD or (gets_any and has_default)
        if not is_optional and name not in arguments:
            raise TypeError(
                f"tool {tool!r}: its `approval` function takes {name!r}, but is given the call's arguments "
                f"by name: {', '.join(arguments) or 'none'}"
            )
