"""A FastAPI service that streams a run: python examples/service.py [PORT]

Needs: pip install fastapi uvicorn

    curl -N http://127.0.0.1:8000/ask --json '{"task": "What do a mug and a cap cost?"}'
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator

import uvicorn
from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse
from models import model_or_script

from planstream import Agent, AnswerText, CallEnded, CallStarted, Limits, PlanstreamError, tool

PLAN = """answer(f"Together they cost {price('mug') + price('cap')}.")"""


@tool(effect="read")
async def price(item: str) -> int:
    """What one item costs."""
    await asyncio.sleep(0.3)
    return {"mug": 40, "cap": 14}[item]


app = FastAPI()
agent = Agent(model_or_script(lambda last: PLAN), [price], limits=Limits(seconds=60))  # serves every request


def sent(**data: object) -> str:
    return f"data: {json.dumps(data)}\n\n"


async def events(task: str) -> AsyncIterator[str]:
    try:
        async with agent.stream(task) as run:  # a client that hangs up cancels the run
            async for event in run:
                match event:
                    case CallStarted(kind="tool"):
                        yield sent(node=event.node, state="started")
                    case CallEnded(kind="tool"):
                        yield sent(node=event.node, state=event.state)
                    case AnswerText():
                        yield sent(answer=event.text)
    except PlanstreamError as error:
        yield sent(error=type(error).__name__)


@app.post("/ask")
async def ask(task: str = Body(embed=True)) -> StreamingResponse:
    return StreamingResponse(events(task), media_type="text/event-stream")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
