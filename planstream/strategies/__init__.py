"""The built-in strategies, which are the ways in which an agent can go about a task.

A strategy decides which nodes a run adds. It starts no task and calls nothing itself. The built-in ones use
only public names, so what they need besides `Scope` and `Task` is here too.
"""

from planstream.asking.messages import paragraphs, to_text
from planstream.asking.output import OutputType
from planstream.runs.branches import Branch
from planstream.runs.rehearsal import Rehearsal
from planstream.runs.reviews import Opinion, Reviews
from planstream.runs.scope import Rule, Strategy
from planstream.runs.start import run_alone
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
from planstream.tools.sandbox import Interpreter
from planstream.traces.trees import Found, TreeNode
from planstream.workers.backends.sandbox import Bounds
from planstream.workers.contracts.contract import Misfit

__all__ = [
    "LATS",
    "Auto",
    "Bounds",
    "Branch",
    "ChainOfThought",
    "CodeAct",
    "Compiler",
    "Decompose",
    "Found",
    "Hybrid",
    "Interpreter",
    "LLMCompiler",
    "Misfit",
    "Native",
    "Opinion",
    "OutputType",
    "PlanAndSolve",
    "PlanExecute",
    "ReAct",
    "ReWOO",
    "Reflect",
    "Reflexion",
    "Rehearsal",
    "Reviews",
    "Rule",
    "Strategy",
    "TreeNode",
    "TreeOfThoughts",
    "beam_search",
    "mcts",
    "paragraphs",
    "run_alone",
    "to_text",
]
