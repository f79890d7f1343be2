"""A scripted model that plays every role of every strategy, given the calls that a task needs.

It knows the answers in advance. It shows what a strategy costs, and nothing of any model's accuracy.
"""

import json
import re
from dataclasses import dataclass

from planstream.models import Request, ToolUse
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel

Call = tuple[str, dict]
WITHOUT_TOOLS = ("cot", "plan_and_solve", "tot")


@dataclass
class Script:
    task: str
    rounds: list[list[Call]]  # the calls that can be made together, given the rounds before
    answer: str
    plan: str = ""  # Python, with variables. By default the calls, one to a line.

    @property
    def calls(self) -> list[Call]:
        return [call for calls in self.rounds for call in calls]

    @property
    def code(self) -> str:
        return self.plan or "".join(f"{written(call)}\n" for call in self.calls) + f"answer({self.answer!r})"


def written(call: Call) -> str:
    return f"{call[0]}({', '.join(f'{name}={value!r}' for name, value in call[1].items())})"


def role_of(request: Request) -> str:
    system = text_of(request.messages[0]) if request.messages[0]["role"] == "system" else ""
    return next((role for words, role in _ROLES if words in system), "native")


_ROLES = [
    ("You complete tasks by writing a plan", "planner"),
    ("Write every step that the task needs", "rewoo"),
    ("Do the task step by step", "actor"),
    ("Do the task by writing Python", "coder"),
    ("If the results answer the task", "replanner"),
    ("Review this plan", "plan_reviewer"),
    ("A step's `type`", "step_planner"),
    ("Judge whether the answer", "reviewer"),
    ("You check one step", "critic"),
    ("Think step by step", "reasoner"),
    ("no work in two", "splitter"),
    ("Answer the task from", "reader"),
    ("Reply with its final answer", "reader"),
    ("carry it out", "reasoner"),
    ("List different possible next steps", "reasoner"),
    ("Score the steps so far", "valuer"),
    ("These steps are the best found", "reader"),
    ("Score an agent's steps", "judge"),
]


class Player:
    """A callable for `ScriptedModel`. It keeps nothing, so it serves parallel branches and resumed runs."""

    def __init__(self, *scripts: Script) -> None:
        self._scripts = scripts

    def model(self, **pace: float) -> ScriptedModel:
        return ScriptedModel(self, **pace)

    def __call__(self, request: Request) -> str | list[ToolUse]:
        asked = next(text_of(message) for message in request.messages if message["role"] == "user")
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return getattr(self, role_of(request))(self._script(asked), turn)

    def _script(self, asked: str) -> Script:
        """A step or a part is a script of one call."""
        if part := re.search(r"^(?:Step \d+: )?Call (.*)", asked, re.MULTILINE):
            call = next(c for script in self._scripts for c in script.calls if written(c) == part[1])
            return Script(part[0], [[call]], "Done.", f"answer({part[1]})")
        return next(script for script in self._scripts if script.task in asked)

    def planner(self, script: Script, turn: int) -> str:
        return script.answer if turn else f"<plan>\n{script.code}\n</plan>"

    def rewoo(self, script: Script, turn: int) -> str:
        if script.plan:
            return script.plan.rpartition("answer(")[0] or script.plan
        return "".join(f"#E{n} = {written(call)}\n" for n, call in enumerate(script.calls, 1)) or "No step."

    def coder(self, script: Script, turn: int) -> str:
        return script.answer if turn else f"```python\n{script.code}\n```"

    def actor(self, script: Script, turn: int) -> str:
        calls = script.rounds[turn] if turn < len(script.rounds) else []
        return "\n".join(f"Action: {written(call)}" for call in calls) or f"Action: Finish[{script.answer}]"

    def native(self, script: Script, turn: int) -> str | list[ToolUse]:
        calls = script.rounds[turn] if turn < len(script.rounds) else []
        return [ToolUse(name, json.dumps(arguments)) for name, arguments in calls] or script.answer

    def step_planner(self, script: Script, turn: int) -> str:
        steps: list[dict] = []
        needs: list[int] = []
        for calls in script.rounds:
            ids = list(range(len(steps) + 1, len(steps) + 1 + len(calls)))
            for number, call in zip(ids, calls, strict=True):
                steps.append(
                    {"id": number, "text": f"Call {written(call)}", "needs": needs, "tools": call[:1]}
                )
            needs = ids
        return json.dumps({"steps": steps})

    def splitter(self, script: Script, turn: int) -> str:
        parts = [f"Call {written(call)}" for call in script.calls]
        return json.dumps({"parts": parts if len(parts) > 1 else [], "in_order": len(script.rounds) > 1})

    def replanner(self, script: Script, turn: int) -> str:
        return json.dumps({"answer": script.answer})

    def plan_reviewer(self, script: Script, turn: int) -> str:
        return '{"problems": []}'

    def reviewer(self, script: Script, turn: int) -> str:
        return '{"passed": true}'

    def critic(self, script: Script, turn: int) -> str:
        return '{"evidence": "", "right": true, "advice": "Go on."}'

    def valuer(self, script: Script, turn: int) -> str:
        return '{"score": 10}'

    def judge(self, script: Script, turn: int) -> str:
        return '{"progress": 9, "validity": 9, "consistency": 9, "dead_end": false}'

    def reasoner(self, script: Script, turn: int) -> str:
        return f"Answer: {script.answer}"

    def reader(self, script: Script, turn: int) -> str:
        return script.answer
