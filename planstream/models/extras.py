"""Names the extra that a model needs, if it is not installed."""

import importlib.util

from planstream.scheduler.errors import ModelError


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModelError(
                f"this model needs planstream's `{extra}` extra, for the package {module}. "
                f'In a clone of planstream, run: pip install ".[{extra}]"'
            )
