"""Tree of Thoughts (Yao et al. 2023): a model proposes steps of reasoning, and a model judges them."""

import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from planstream.asking.messages import to_text
from planstream.asking.task import Task
from planstream.models import Model
from planstream.runs.scope import Scope
from planstream.scheduler.errors import ModelError, RunFailed
from planstream.scheduler.limits import Limits
from planstream.strategies.options import at_least, one_of, optional_model
from planstream.strategies.replies import RoleReply, marked_answer
from planstream.strategies.search.beam import Explorer, Work, score_of
from planstream.strategies.search.tree import Budgets, Search
from planstream.traces.trees import TreeNode
from planstream.workers.contracts.contract import Misfit

Thoughts = Literal["propose", "sample"]
Judging = Literal["value", "vote"]
Order = Literal["breadth", "depth"]
BEST = 10

_ENDING = "A step that finishes the task begins `Answer:`, and holds the answer alone."
PROPOSE = f"List different possible next steps of reasoning, one to a line, and nothing else. {_ENDING}"
SAMPLE = f"Write the one next step of reasoning, and nothing else. {_ENDING}"
VALUE = (
    f"Score the steps so far, from 0 if they are wrong or a dead end, to {BEST} if sure to solve the task."
)
VOTE = "Give the number of the candidate that is most likely to solve the task."
CONCLUDE = "These steps are the best found for the task, and may be unfinished. Reply with the answer alone."

_BULLET = re.compile(r"\A(?:[-*•]|\d+[.)]) +(?=[^\W\d]|\d+ )")


# The judge's reply when it scores one candidate.
class Value(RoleReply):
    reason: str = ""
    score: float


# The judge's reply when it picks the best of several candidates.
class Vote(RoleReply):
    reason: str = ""
    best: int


@dataclass
class TreeOfThoughts:
    """A strategy that searches a tree of reasoning steps, which a model proposes and a model judges.

    It calls no tool. A state is the steps so far, as lines. `Result.searches` has the tree.

    Args:
        thoughts: "propose" lists the candidates in one call, and "sample" draws each in a call of its own.
        judging: "value" scores each candidate, and "vote" compares those of a level.
        order: "breadth" keeps a beam of `width`. "depth" follows the best child, and gives up below `prune`.
        candidates: How many next steps each state gets.
        votes: How many times the judge is asked. Scores are averaged.
        accept: An answer with this score, out of 10, is a solution.
        check: Judges answers in the model's place: it takes the text, sync or async, and gives a bool.
        key: States with equal keys are evaluated once.
        depth: A budget, as are `nodes`, `tokens` and `seconds`. If one runs out before any answer, one more
            call writes it from the best steps.
        proposer: Its model. Each role uses the agent's model unless it is given its own.
        judge: Its model.
        proposer_prompt: Replaces the proposer's system prompt, as `judge_prompt` does the judge's.
    """

    limits: ClassVar[Limits] = Limits(model_calls=1000)

    _: KW_ONLY
    thoughts: Thoughts = "propose"
    judging: Judging = "value"
    order: Order = "breadth"
    width: int = 3
    candidates: int = 3
    votes: int = 1
    prune: float = 3
    accept: float = 9
    check: Callable[[str], Any] | None = None
    key: Callable[[str], Hashable] | None = None
    depth: int = 4
    nodes: int | None = 200
    tokens: int | None = None
    seconds: float | None = None
    proposer: Model | str | None = None
    judge: Model | str | None = None
    proposer_prompt: str | None = None
    judge_prompt: str | None = None

    def __post_init__(self) -> None:
        for name, literal in (("thoughts", Thoughts), ("judging", Judging), ("order", Order)):
            one_of(literal, name, getattr(self, name))
        for name in ("width", "candidates", "votes"):
            at_least(1, name, getattr(self, name))
        self._budgets = Budgets(self.depth, self.nodes, self.tokens, self.seconds)
        self.proposer, self.judge = map(optional_model, (self.proposer, self.judge))

    async def __call__(self, scope: Scope, task: Task) -> Any:
        search = Search("", self._budgets)
        thinker = _Thinker(self, task, search)
        if self.order == "breadth":
            await search.run(scope, lambda scope: thinker.breadth_first(scope, self.width))
        else:
            await search.run(scope, lambda scope: thinker.depth_first(scope, self.prune))
        if thinker.failure and not thinker.judged:
            raise thinker.failure
        answers = {node: answer for node in search.root.walk() if (answer := marked_answer(node.state))}
        passable = [node for node in answers if score_of(node) >= self.prune]
        best = search.solution or max(passable, key=score_of, default=None) or thinker.best()
        search.found(scope, best, solved=bool(search.solution))
        if best in answers:
            with suppress(Misfit):
                return task.output.of_reply(answers[best])
        wrong = [answer for node, answer in answers.items() if node not in passable and node is not best]
        seen = {"task": task, "steps": best.state, "answers_found_wrong": "\n".join(wrong)}
        output = await scope.ask(CONCLUDE, task.output, role="solver", model=self.proposer, **seen)
        if self.check and not await scope.compute("check", self.check, to_text(output)):
            raise RunFailed("no answer passed the check. `result.searches` has the best steps. Search wider.")
        return output


class _Thinker(Explorer[str]):
    """The `Explorer` of Tree of Thoughts, which asks models to propose and to judge steps.

    A reply of no use costs one candidate, and never the search.
    """

    def __init__(self, options: TreeOfThoughts, task: Task, search: Search[str]) -> None:
        judged_alone = options.judging == "value" or options.check
        super().__init__(search, self._value if judged_alone else None, None, options.key)
        self._options = options
        self._task = task
        self.judged = False
        self.failure: ModelError | None = None  # the judge's last

    def is_final(self, state: str) -> bool:
        return bool(marked_answer(state))

    def is_solution(self, node: TreeNode[str]) -> bool:
        return self.is_final(node.state) and score_of(node) >= self._options.accept

    def expand(self, state: str, add: Callable[[str], bool]) -> Work:
        options = self._options
        asked = {"role": "proposer", "model": options.proposer, "task": self._task, "steps_so_far": state}

        steps: list[str] = []

        def take(line: str) -> bool:
            if (line := line.strip()) and not line.startswith("```") and not line.rstrip("*").endswith(":"):
                steps.append(_BULLET.sub("", line))
                add(f"{state}\n{steps[-1]}".lstrip("\n"))
            return len(steps) == options.candidates

        async def propose(scope: Scope) -> None:
            with suppress(ModelError):
                prompt = options.proposer_prompt or PROPOSE
                await scope.ask(prompt, on_line=take, how_many=f"At most {options.candidates}", **asked)

        async def sample(scope: Scope, number: int) -> None:
            with suppress(ModelError):
                step = await scope.ask(options.proposer_prompt or SAMPLE, sample=number, **asked)
                add(f"{state}\n{step}".lstrip("\n"))

        async def sample_all(scope: Scope) -> None:
            await scope.all([scope.start("sample", sample, number) for number in range(options.candidates)])

        return propose if options.thoughts == "propose" else sample_all

    async def compare(self, scope: Scope, candidates: Sequence[TreeNode[str]]) -> None:
        if self._options.judging == "value":
            return
        if self._options.check:  # it has judged the answers
            candidates = [node for node in candidates if not self.is_final(node.state)]
        listing = "\n\n".join(f"Candidate {n}:\n{node.state}" for n, node in enumerate(candidates, 1))
        votes = await self._ask_judge(scope, VOTE, Vote, candidates=listing) if len(candidates) > 1 else []
        chosen = [vote.best for vote in votes] if len(candidates) > 1 else [1]
        for number, node in enumerate(candidates, 1):
            node.score = BEST * chosen.count(number) / max(len(chosen), 1)
        winner = max(candidates, key=score_of, default=None)
        if winner and winner.score and self.is_final(winner.state):
            self.search.solve(winner)

    async def _value(self, scope: Scope, state: str) -> float:
        if self._options.check and (answer := marked_answer(state)):
            return BEST * bool(await scope.compute("check", self._options.check, answer))
        if self._options.judging == "vote":
            return 0
        scores = [value.score for value in await self._ask_judge(scope, VALUE, Value, steps_so_far=state)]
        return sum(scores) / max(len(scores), 1)

    async def _ask_judge(self, scope: Scope, prompt: str, kind: type[Any], **sections: str) -> list[Any]:
        options = self._options

        async def ask(scope: Scope, sample: int | None) -> list[Any]:
            asked = {"role": "judge", "model": options.judge, "sample": sample, "task": self._task}
            try:
                verdict = await scope.ask(options.judge_prompt or prompt, kind, **asked, **sections)
            except ModelError as error:
                self.failure = error
                return []
            self.judged = True
            return [verdict]

        if options.votes == 1:
            return await ask(scope, None)
        replies = await scope.all([scope.start("vote", ask, number) for number in range(options.votes)])
        return [verdict for reply in replies for verdict in reply]
