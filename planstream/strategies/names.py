"""Strategies by name."""

from planstream.strategies.compiler import Compiler
from planstream.strategies.protocol import Strategy

STRATEGIES = {"compiler": Compiler}


def as_strategy(strategy: Strategy | str) -> Strategy:
    if not isinstance(strategy, str):
        return strategy
    if strategy not in STRATEGIES:
        raise ValueError(f"there is no strategy {strategy!r}. Use one of: {', '.join(STRATEGIES)}")
    return STRATEGIES[strategy]()
