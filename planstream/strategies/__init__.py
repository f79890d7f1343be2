"""A strategy decides which nodes a run adds. It starts no task and calls nothing itself."""

from planstream.strategies.compiler import Compiler
from planstream.strategies.native import Native

__all__ = ["Compiler", "Native"]
