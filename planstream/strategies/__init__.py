"""The built-in strategies, which are the ways in which an agent can go about a task.

A strategy decides which nodes a run adds. It starts no task and calls nothing itself.
"""

from planstream.runs.branches import Branch
from planstream.strategies.auto import Auto
from planstream.strategies.codeact import CodeAct
from planstream.strategies.compiler import Compiler, LLMCompiler
from planstream.strategies.cot import ChainOfThought
from planstream.strategies.decompose import Decompose
from planstream.strategies.hybrid import Hybrid
from planstream.strategies.plan_and_solve import PlanAndSolve
from planstream.strategies.plan_execute import PlanExecute
from planstream.strategies.react import Native, ReAct
from planstream.strategies.reflection import Reflect
from planstream.strategies.reflexion import Reflexion
from planstream.strategies.rewoo import ReWOO
from planstream.strategies.search.beam import beam_search
from planstream.strategies.search.lats import LATS
from planstream.strategies.search.mcts import mcts
from planstream.strategies.search.tot import TreeOfThoughts
from planstream.traces.trees import Found

__all__ = [
    "LATS",
    "Auto",
    "Branch",
    "ChainOfThought",
    "CodeAct",
    "Compiler",
    "Decompose",
    "Found",
    "Hybrid",
    "LLMCompiler",
    "Native",
    "PlanAndSolve",
    "PlanExecute",
    "ReAct",
    "ReWOO",
    "Reflect",
    "Reflexion",
    "TreeOfThoughts",
    "beam_search",
    "mcts",
]
