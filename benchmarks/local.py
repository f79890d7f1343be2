"""`compiler` against `react` on the real local model, with and without the grammar.

python -m benchmarks.local [--development] [SYSTEM ...]
"""

import argparse
import dataclasses
import statistics
import sys
import time
from collections import Counter

from benchmarks.measure import table
from benchmarks.quizzes import DEVELOPMENT, HELD_OUT, Question
from planstream import Agent, Limits, PlanstreamError
from planstream.models import LocalModel, Request

LIMITS = Limits(model_calls=8)
SYSTEMS = ["compiler", "compiler-free", "react", "react-free"]


class WithoutGrammar(LocalModel):
    def stream(self, request: Request):
        return super().stream(dataclasses.replace(request, grammar=None))


def row(system: str, tools: list, questions: list[Question]) -> list[object]:
    strategy, _, free = system.partition("-")
    agent = Agent(WithoutGrammar() if free else LocalModel(), tools, strategy=strategy, limits=LIMITS)
    agent.model.load()
    right, errors, usages, seconds = Counter(), 0, [], []
    for question in questions:
        began = time.perf_counter()
        try:
            result = agent.run_sync(question.text)
            said, is_right = result.output, question.is_answered_by(result.output)
        except PlanstreamError as error:
            result, said, is_right, errors = error.result, repr(error), False, errors + 1
        seconds.append(time.perf_counter() - began)
        usages.append(result.usage)
        right[question.kind] += is_right
        replies = [node.value for node in result.nodes.values() if node.kind == "model"]
        verdict = f"{'right' if is_right else 'WRONG'} {seconds[-1]:.0f} s"
        print(f"{system}: {verdict}: {question.text} {said!r:.200} {replies}", file=sys.stderr, flush=True)
    means = [
        f"{statistics.mean(getattr(usage, name) for usage in usages):,.{digits}f}"
        for name, digits in (
            ("model_calls", 1),
            ("input_tokens", 0),
            ("cached_tokens", 0),
            ("output_tokens", 0),
        )
    ]
    kinds = ", ".join(f"{kind} {right[kind]}/{n}" for kind, n in Counter(q.kind for q in questions).items())
    cells = [f"`{strategy}`", "no" if free else "yes", right.total(), errors, *means]
    cells += [f"{statistics.median(seconds):.1f}", kinds]
    print(cells, file=sys.stderr, flush=True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--development", action="store_true", help="use the questions that prompts are tuned on"
    )
    parser.add_argument("systems", nargs="*", default=SYSTEMS, help=", ".join(SYSTEMS))
    arguments = parser.parse_args()
    tools, questions = DEVELOPMENT if arguments.development else HELD_OUT
    header = ["Strategy", "Grammar", f"Right of {len(questions)}", "Errors", "Model calls", "Input tokens"]
    header += ["Cached", "Output tokens", "Median seconds", "Right by kind"]
    table(
        "The local model, with means for a task",
        header,
        [row(s, tools, questions) for s in arguments.systems],
    )


if __name__ == "__main__":
    main()
