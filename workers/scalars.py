"""The scalars of numpy and pandas, which tools return without meaning to: a mean, a count, a missing date.

Neither library is imported here. A value of one can only exist once the program has imported it.
"""

import sys
from typing import Any


def is_missing(value: Any) -> bool:
    """Whether it is `NaT` or `NA`, the values that stand for a missing one."""
    pandas = sys.modules.get("pandas")
    if pandas and (value is getattr(pandas, "NaT", ...) or value is getattr(pandas, "NA", ...)):
        return True
    return is_numpy_scalar(value) and value.dtype.kind in "Mm" and bool(value != value)


def is_numpy_scalar(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))


def python_scalar(value: Any) -> Any:
    """Python's own equal of such a scalar, and None for a missing one. Any other value is returned as is."""
    if is_missing(value):
        return None
    if not is_numpy_scalar(value):
        return value
    if value.dtype.kind in "Mm" and value.dtype.name.endswith("[ns]"):  # whose item() is a bare number
        return value.astype(value.dtype.name.replace("[ns]", "[us]")).item()
    if value.dtype.kind in "fc":  # the item() of a long double is itself
        return (float if value.dtype.kind == "f" else complex)(value)
    return value.item()


def with_python_scalars(value: Any) -> Any:
    """`python_scalar`, all through lists, tuples and dicts."""
    if type(value) is dict:
        return {python_scalar(key): with_python_scalars(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(with_python_scalars, value))
    return python_scalar(value)
