"""Agents whose tool calls start while the model is still writing the plan."""

from planstream.agent import Agent
from planstream.approval import ApprovalRequest, Done
from planstream.gateway import plan_tool
from planstream.interpreter import sandbox_tool
from planstream.plan_cache import PlanCache
from planstream.plans import run_plan
from planstream.recipes import Recipe
from planstream.report.watching import watch
from planstream.result import Result
from planstream.scheduler.errors import (
    ContractError,
    JournalError,
    LimitExceeded,
    ModelError,
    PlanError,
    PlanstreamError,
    RunFailed,
)
from planstream.scheduler.events import AnswerText, CallEnded, CallStarted, Event, PlanText, Replanning
from planstream.scheduler.limits import Limits
from planstream.scheduler.stores.store import Store
from planstream.scope import Scope
from planstream.task import Task
from planstream.workers.context import Context
from planstream.workers.images import Image
from planstream.workers.limiter import Limiter
from planstream.workers.mcp.server import MCPServer
from planstream.workers.tool import Tool, tool

__all__ = [
    "Agent",
    "AnswerText",
    "ApprovalRequest",
    "CallEnded",
    "CallStarted",
    "Context",
    "ContractError",
    "Done",
    "Event",
    "Image",
    "JournalError",
    "LimitExceeded",
    "Limiter",
    "Limits",
    "MCPServer",
    "ModelError",
    "PlanCache",
    "PlanError",
    "PlanText",
    "PlanstreamError",
    "Recipe",
    "Replanning",
    "Result",
    "RunFailed",
    "Scope",
    "Store",
    "Task",
    "Tool",
    "plan_tool",
    "run_plan",
    "sandbox_tool",
    "tool",
    "watch",
]
