"""Strategies by name."""

from collections.abc import Callable

from planstream.strategies.compiler import Compiler
from planstream.strategies.native import Native
from planstream.strategies.protocol import Strategy

STRATEGIES: dict[str, Callable[[], Strategy]] = {"compiler": Compiler, "native": Native}


def as_strategy(strategy: Strategy | str) -> Strategy:
    if not isinstance(strategy, str):
        return strategy
    if strategy not in STRATEGIES:
        raise ValueError(f"there is no strategy {strategy!r}. Use one of: {', '.join(STRATEGIES)}")
    return STRATEGIES[strategy]()
