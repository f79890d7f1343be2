"""Agents whose tool calls start while the model is still writing the plan."""

from planstream.agent import Agent
from planstream.plans import run_plan
from planstream.result import Result
from planstream.scheduler.errors import (
    ContractError,
    LimitExceeded,
    ModelError,
    PlanError,
    PlanstreamError,
    RunFailed,
)
from planstream.scheduler.events import AnswerText, CallEnded, CallStarted, Event, PlanText, Replanning
from planstream.scheduler.limits import Limits
from planstream.workers.context import Context
from planstream.workers.limiter import Limiter
from planstream.workers.tool import Tool, tool

__all__ = [
    "Agent",
    "AnswerText",
    "CallEnded",
    "CallStarted",
    "Context",
    "ContractError",
    "Event",
    "LimitExceeded",
    "Limiter",
    "Limits",
    "ModelError",
    "PlanError",
    "PlanText",
    "PlanstreamError",
    "Replanning",
    "Result",
    "RunFailed",
    "Tool",
    "run_plan",
    "tool",
]
