"""A FastAPI service for any AG-UI front end: python examples/service.py [PORT]

Needs: pip install ".[ag-ui]" fastapi uvicorn

    curl -N http://127.0.0.1:8000/agent --json '{"threadId": "t", "runId": "1",
        "messages": [{"id": "m1", "role": "user", "content": "What do a mug and a cap cost?"}]}'

Then ask it to order them, and it waits for an approval. Chats are kept in service.db.
"""

import asyncio
import sys

import uvicorn
from ag_ui.core import RunAgentInput
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from models import model_or_script

from planstream import Agent, Limits, ag_ui, tool


@tool(effect="read")
async def price(item: str) -> int:
    """What one item costs."""
    await asyncio.sleep(0.3)
    return {"mug": 40, "cap": 14}[item]


@tool(effect="write", approval=True)
async def order(items: list[str], total: int) -> str:
    """Buy the items."""
    return f"Ordered {' and '.join(items)} for {total}."


def script(last: str) -> str:
    if "order" in last.lower():
        return "I will order both. <plan>answer(order(['mug', 'cap'], total))</plan>"
    if last.startswith("Results:"):
        return "Together they cost 54."
    return "<plan>total = price('mug') + price('cap'); join(total)</plan>"


app = FastAPI()
agent = Agent(model_or_script(script), [price, order], limits=Limits(seconds=60), store="service.db")


@app.post("/agent")
async def converse(request: RunAgentInput) -> StreamingResponse:
    # A real service names the chat by the signed-in user too, or a thread's id would be its only secret.
    chat = agent.chat(request.thread_id)
    return StreamingResponse(ag_ui.stream(chat, request), media_type="text/event-stream")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
