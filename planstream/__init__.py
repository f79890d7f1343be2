"""planstream is a library for agents whose tool calls start while the model is still writing the plan."""

from planstream.agent import Agent
from planstream.asking.conversation import Conversation, Turn
from planstream.asking.plan_cache import PlanCache
from planstream.asking.task import Task
from planstream.chats.chat import Chat
from planstream.chats.drafts import Draft
from planstream.comparing.cases import Case
from planstream.comparing.comparison import Comparison
from planstream.comparing.running import compare
from planstream.execute import run_plan
from planstream.report.watching import watch
from planstream.runs.approval import ApprovalRequest, Done, Edited
from planstream.runs.offers import Offer
from planstream.runs.result import Result
from planstream.runs.scope import Scope
from planstream.scheduler.errors import (
    ContractError,
    JournalError,
    LimitExceeded,
    ModelError,
    PlanError,
    PlanstreamError,
    Rejected,
    RunFailed,
    Stop,
)
from planstream.scheduler.events import (
    AnswerText,
    CallEnded,
    CallStarted,
    Event,
    PartialOutput,
    PlanText,
    Progress,
    Reasoning,
    Replanning,
    Words,
)
from planstream.scheduler.limits import Limits
from planstream.scheduler.stores.store import Store
from planstream.tools.plan_tool import plan_tool
from planstream.tools.recipes import Recipe
from planstream.tools.sandbox import sandbox_tool
from planstream.workers.context import Context
from planstream.workers.declaring import tool
from planstream.workers.documents import Document
from planstream.workers.images import Image
from planstream.workers.limiter import Limiter
from planstream.workers.mcp.elicitation import Elicitation
from planstream.workers.mcp.server import MCPServer
from planstream.workers.openapi.toolset import OpenAPI
from planstream.workers.tool import Tool

__all__ = [
    "Agent",
    "AnswerText",
    "ApprovalRequest",
    "CallEnded",
    "CallStarted",
    "Case",
    "Chat",
    "Comparison",
    "Context",
    "ContractError",
    "Conversation",
    "Document",
    "Done",
    "Draft",
    "Edited",
    "Elicitation",
    "Event",
    "Image",
    "JournalError",
    "LimitExceeded",
    "Limiter",
    "Limits",
    "MCPServer",
    "ModelError",
    "Offer",
    "OpenAPI",
    "PartialOutput",
    "PlanCache",
    "PlanError",
    "PlanText",
    "PlanstreamError",
    "Progress",
    "Reasoning",
    "Recipe",
    "Rejected",
    "Replanning",
    "Result",
    "RunFailed",
    "Scope",
    "Stop",
    "Store",
    "Task",
    "Tool",
    "Turn",
    "Words",
    "compare",
    "plan_tool",
    "run_plan",
    "sandbox_tool",
    "tool",
    "watch",
]
