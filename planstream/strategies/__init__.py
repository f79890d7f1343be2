"""A strategy decides which nodes a run adds. It starts no task and calls nothing itself."""

from planstream.branches import Branch
from planstream.strategies.auto import Auto
from planstream.strategies.codeact import CodeAct
from planstream.strategies.compiler import Compiler
from planstream.strategies.cot import ChainOfThought
from planstream.strategies.decompose import Decompose
from planstream.strategies.hybrid import Hybrid
from planstream.strategies.plan_and_solve import PlanAndSolve
from planstream.strategies.plan_execute import PlanExecute
from planstream.strategies.react import Native, ReAct
from planstream.strategies.reflection import Reflect
from planstream.strategies.reflexion import Reflexion
from planstream.strategies.rewoo import ReWOO

__all__ = [
    "Auto",
    "Branch",
    "ChainOfThought",
    "CodeAct",
    "Compiler",
    "Decompose",
    "Hybrid",
    "Native",
    "PlanAndSolve",
    "PlanExecute",
    "ReAct",
    "ReWOO",
    "Reflect",
    "Reflexion",
]
