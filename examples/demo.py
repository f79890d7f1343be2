"""Watch a model answer a question about cities: python examples/demo.py ["QUESTION"]"""

import asyncio
import os
import sys
from pathlib import Path

import world

from planstream import Agent, PlanstreamError, watch
from planstream.models import LocalModel

QUESTION = "How many people live in Tokyo and in Osaka, how far apart are they, and when is sunset in Tokyo?"
TOOLS = [world.population, world.distance, world.sunset, world.currency, world.exchange]
TRACE = Path("demo.html")


async def answer(agent: Agent, question: str) -> None:
    async with agent.stream(question) as run:
        result = await watch(run, sys.stdout)
    result.save(TRACE)
    print(f"\nAnswer: {result.output!r}\nOpen {TRACE} to see where the time went.")


def main() -> None:
    question = " ".join(sys.argv[1:]).strip() or QUESTION
    try:
        agent = Agent(os.environ.get("PLANSTREAM_MODEL") or "local", TOOLS)
        if isinstance(agent.model, LocalModel):
            agent.model.load()
        print(f"\nQuestion: {question}")
        print(f"The data is real. Each tool's network delay of {world.SIMULATED_DELAY:g} s is simulated.")
        print("The model first reads its prompt, which takes a local one about half a minute on two cores.\n")
        asyncio.run(answer(agent, question))
    except (PlanstreamError, ValueError) as error:
        sys.exit(f"No answer: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
