"""Plans against native tool calls on a real local model.

python -m benchmarks.local [--model SOURCE] [--development] [--log FILE] [--threads N] [SYSTEM ...]

The systems are:
  standard  `compiler` with the rules that hosted models get, one example, and no grammar
  native    the loop over the model's own tool calls, where a repeated call ends a reply
  small     `compiler` with the prompt of examples for small models, and the grammar
"""

import argparse
import json
import statistics
import sys
from collections import Counter
from collections.abc import AsyncGenerator
from pathlib import Path

from benchmarks.measure import table
from benchmarks.quizzes import DEVELOPMENT, HELD_OUT, Question
from planstream import Agent, Limits, PlanstreamError
from planstream.models import LocalModel
from planstream.models.local import DEFAULT_SOURCE
from planstream.models.protocol import Chunk, Request, ToolUse, closing

LIMITS = Limits(model_calls=8)
SYSTEMS = ["standard", "native", "small"]
COUNTS = {"model_calls": "Model calls", "input_tokens": "Input tokens", "output_tokens": "Output tokens"}


class Unrepeating(LocalModel):
    """A local model whose reply ends where it repeats a call, once it has said or called anything else.

    Small models often give the right answer and then make their calls again, turn after turn, which a plain
    loop scores as an error. Every tool here is a read, so the baseline is at its best without the repeats.
    """

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        calls = [call["function"] for message in request.messages for call in message.get("tool_calls") or ()]
        made = [(call["name"], call["arguments"]) for call in calls]
        begun = False
        async with closing(super().stream(request)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, ToolUse):
                    if begun and (chunk.name, chunk.arguments) in made:
                        return
                    made.append((chunk.name, chunk.arguments))
                begun = begun or not isinstance(chunk, str) or bool(chunk.strip())
                yield chunk


def agent_for(system: str, source: str, threads: int | None, tools: list) -> Agent:
    kind, strategy = (Unrepeating, "native") if system == "native" else (LocalModel, "compiler")
    model = kind(source, small=system == "small", threads=threads)
    return Agent(model, tools, strategy=strategy, limits=LIMITS)


def ask(agent: Agent, question: Question) -> dict:
    try:
        result = agent.run_sync(question.text)
        said, failed = result.output, False
    except PlanstreamError as error:
        result, said, failed = error.result, repr(error), True
    return {
        "right": not failed and question.is_answered_by(said),
        "failed": failed,
        **{name: getattr(result.usage, name) for name in COUNTS},
        "said": said,
        "replies": [node.value for node in result.nodes.values() if node.kind == "model"],
        "calls": [f"{n.tool}({n.args})" for n in result.nodes.values() if n.tool and n.kind != "model"],
    }


def answers(agent: Agent, label: dict, questions: list[Question], log: Path | None) -> list[dict]:
    """One record for each question. Those that the log already has are not asked again."""
    lines = log.read_text(encoding="utf-8").splitlines() if log and log.exists() else []
    logged = {
        record["question"]: record for record in map(json.loads, lines) if label.items() <= record.items()
    }
    for question in questions:
        if question.text not in logged:
            logged[question.text] = {**label, "question": question.text, **ask(agent, question)}
            line = json.dumps(logged[question.text], default=str)
            print(line, file=sys.stderr, flush=True)
            if log:
                with log.open("a", encoding="utf-8") as file:
                    file.write(line + "\n")
    return [logged[question.text] for question in questions]


def row(system: str, questions: list[Question], records: list[dict]) -> list[object]:
    right = Counter(
        question.kind for question, record in zip(questions, records, strict=True) if record["right"]
    )
    calls, *tokens = (statistics.mean(record[name] for record in records) for name in COUNTS)
    kinds = ", ".join(f"{kind} {right[kind]}/{n}" for kind, n in Counter(q.kind for q in questions).items())
    errors = sum(record["failed"] for record in records)
    return [system, right.total(), errors, f"{calls:.1f}", *(f"{mean:,.0f}" for mean in tokens), kinds]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=DEFAULT_SOURCE, help="what would follow `local:`")
    parser.add_argument(
        "--development", action="store_true", help="use the questions that prompts are tuned on"
    )
    parser.add_argument("--log", type=Path, help="keep each answer in this file, and resume from it")
    parser.add_argument("--threads", type=int, help="leave some cores to other work")
    parser.add_argument("systems", nargs="*", default=SYSTEMS)
    arguments = parser.parse_args()
    if unknown := set(arguments.systems) - set(SYSTEMS):
        parser.error(f"there is no system {min(unknown)!r}. Use {', '.join(SYSTEMS)}.")
    tools, questions = DEVELOPMENT if arguments.development else HELD_OUT
    rows = []
    for system in arguments.systems:
        agent = agent_for(system, arguments.model, arguments.threads, tools)
        agent.model.load()  # or a model that cannot be loaded would be logged as wrong answers
        label = {"model": arguments.model, "system": system}
        rows.append(row(system, questions, answers(agent, label, questions, arguments.log)))
    header = ["System", f"Right of {len(questions)}", "Errors", *COUNTS.values(), "Right by kind"]
    table(f"{arguments.model}, with means for a question", header, rows)


if __name__ == "__main__":
    main()
