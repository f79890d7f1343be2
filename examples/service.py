"""A support service for many tenants, over AG-UI: python examples/service.py [PORT]

Needs: pip install ".[web]" fastapi

    curl -N http://127.0.0.1:8000/agent -H 'Authorization: Bearer ann' --json '{"threadId": "t", "runId": "1",
        "messages": [{"id": "m1", "role": "user", "content": "Where is my order?"}]}'

Then say yes to its offer, or ask for a refund. A request with no messages attaches to the chat. To try the
same agent in a page: planstream chat --web --agent examples/service.py:support
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, NamedTuple

import uvicorn
from ag_ui.core import RunAgentInput
from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from models import model_or_script

from planstream import Agent, Context, JournalError, Limits, Store, ag_ui, tool


@tool(effect="read")
async def track(ctx: Context, order: str) -> str:
    """Where an order is."""
    await ctx.progress("Asking the carrier")
    await asyncio.sleep(0.3)
    return "held at the depot"


@tool(effect="write")
async def resend(order: str) -> None:
    """Send an order again. Ask the customer first."""


@tool(effect="write", approval=True)
async def refund(order: str, amount: int) -> str:
    """Pay money back."""
    return f"Refunded {amount} for {order}."


def support_script(last: str) -> str:
    if last.startswith("Results:"):
        return "It is held at the depot. Shall I send another?<on_yes>resend('W7'); answer('Sent.')</on_yes>"
    return "<plan>handoff('billing')</plan>" if "refund" in last else "<plan>join(track('W7'))</plan>"


store, limits = Store("service.db"), Limits(seconds=60)
billing = Agent(model_or_script(lambda last: "<plan>answer(refund('W7', 54))</plan>"), [refund])
support = Agent(
    model_or_script(support_script),
    [track, resend],
    name="support",
    instructions="The customer's order is W7, which cost 54. Hand questions of money to billing.",
    handoffs={"billing": billing},
    store=store,
)


class User(NamedTuple):
    tenant: str
    name: str
    is_admin: bool = False


# These stand in for your own sign-in.
USERS = {"ann": User("acme", "ann"), "root": User("acme", "root", True), "bo": User("globex", "bo", True)}


def signed_in(authorization: Annotated[str, Header()] = "") -> User:
    if user := USERS.get(authorization.removeprefix("Bearer ")):
        return user
    raise HTTPException(401)


def admin(user: Annotated[User, Depends(signed_in)]) -> User:
    if user.is_admin:
        return user
    raise HTTPException(403)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await ag_ui.shutdown()  # runs outlive their connections, and a write that has started may finish


app = FastAPI(lifespan=lifespan)


@app.post("/agent")
async def converse(request: RunAgentInput, user: Annotated[User, Depends(signed_in)]) -> StreamingResponse:
    chat = support.chat(f"{user.tenant}/{user.name}/{request.thread_id}")
    events = ag_ui.stream(chat, request, deps=user, limits=limits, if_busy="queue")
    return StreamingResponse(events, media_type="text/event-stream")


@app.post("/threads/{thread}/cancel")
async def cancel(thread: str, user: Annotated[User, Depends(signed_in)]) -> None:
    await support.chat(f"{user.tenant}/{user.name}/{thread}").cancel(deps=user)


@app.get("/chats")
def chats(user: Annotated[User, Depends(admin)]) -> list[str]:
    return store.chats(f"{user.tenant}/")


@app.delete("/chats")
def erase(user: Annotated[User, Depends(admin)]) -> list[str]:
    try:
        return store.forget(f"{user.tenant}/")
    except JournalError as error:  # a chat is answering
        raise HTTPException(409, str(error)) from None


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
