"""Watch a model answer a question about cities: python examples/demo.py ["QUESTION"]"""

import asyncio
import os
import sys

import world

from planstream import Agent, PlanstreamError, PlanText
from planstream.models import LocalModel
from planstream.report.progress import Progress
from planstream.report.terminal import printable
from planstream.report.timeline import timeline

QUESTION = "How many people live in Tokyo and in Osaka, how far apart are they, and when is sunset in Tokyo?"
TOOLS = [world.population, world.distance, world.sunset, world.currency, world.exchange]


async def watch(agent: Agent, question: str) -> None:
    progress = Progress(sys.stdout)
    first_words: dict[str, float] = {}
    async with agent.stream(question) as run:
        async for event in run:
            progress(event)
            if isinstance(event, PlanText):
                first_words.setdefault(event.node, event.at)
    usage = run.result.usage
    print(f"\nAnswer: {printable(run.result.output)}\n")
    print(f"Model calls: {usage.model_calls}. Tool calls: {usage.tool_calls}.\n")
    print(timeline(run.result, first_words))


def main() -> None:
    question = " ".join(sys.argv[1:]).strip() or QUESTION
    try:
        agent = Agent(os.environ.get("PLANSTREAM_MODEL") or "local", TOOLS)
        if isinstance(agent.model, LocalModel):
            agent.model.load()
        print(f"\nQuestion: {question}")
        print(f"The data is real. Each tool's network delay of {world.SIMULATED_DELAY:g} s is simulated.")
        print("The model first reads its prompt, which takes a local one about 15 s on two cores.\n")
        asyncio.run(watch(agent, question))
    except (PlanstreamError, ValueError) as error:
        sys.exit(f"No answer: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
