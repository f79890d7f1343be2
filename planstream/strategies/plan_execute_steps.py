"""The steps of a Plan-and-Execute plan: what each says, what it must give back, and what it has come to."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from planstream.asking.messages import paragraphs, to_text
from planstream.asking.output import OutputType
from planstream.runs.branches import Branch
from planstream.strategies.replies import RoleReply

BLOCKED = "BLOCKED"
MAX_STEPS = 30
_BLOCKED = re.compile(r"\bBLOCKED\**:|^\W*BLOCKED\b|\A\W*[Bb]locked\**:", re.MULTILINE)
_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "list": list}


# One step of a plan in words, with the steps that it needs and the fields that it must give back.
class Step(RoleReply):
    id: int = Field(ge=0)
    type: Literal["tool", "code", "query"] = "tool"
    text: str
    needs: list[int] = []
    tools: list[str] | None = None
    outputs: dict[str, Literal["str", "int", "float", "bool", "list"]] = {}

    @property
    def name(self) -> str:
        return f"step{self.id}"


# The planner's reply: all the steps of a plan.
class Steps(RoleReply):
    steps: list[Step] = Field(max_length=MAX_STEPS)


@dataclass(frozen=True)
class Blocked:
    """An executor's answer when its step cannot be done, or gave what the plan did not expect."""

    reason: str


class StepOutput(OutputType):
    """The type of a step's answer: only the fields that the step declares, or else text."""

    def __init__(self, step: Step) -> None:
        fields = {name: _TYPES[kind] for name, kind in step.outputs.items()}
        super().__init__(TypedDict("Outputs", fields) if fields else str)  # type: ignore[operator]

    def of_value(self, value: Any) -> Any:
        if isinstance(value, str) and _BLOCKED.search(value):
            return Blocked(_BLOCKED.sub("", value).strip('*: "'))
        return value if isinstance(value, Blocked) else super().of_value(value)

    def of_reply(self, text: str) -> Any:
        return self.of_value(text) if _BLOCKED.search(text) else super().of_reply(text)


@dataclass(slots=True)
class StartedStep:
    """A step that has been started, with the branch that is doing it."""

    step: Step
    branch: Branch[Any]
    after_failure: bool  # of a step that it needs, or that those need
    held_back: bool = False  # it asked for a write, after a step that it needs had failed

    @property
    def failed(self) -> bool:
        return bool(self.held_back or self.branch.error or self.branch.gave(Blocked))

    @property
    def report(self) -> str:
        """A step that declares its outputs passes on no other words, even when it fails."""
        branch = self.branch
        if self.held_back:
            outcome = "Failed: it could change nothing, because a step that it needs had failed."
        elif not self.failed:
            outcome = branch.report
        elif self.step.outputs:
            outcome = f"Failed: it did not give its outputs. {branch.failures}"
        elif branch.error:
            outcome = f"{branch.report} {branch.failures}"
        else:
            said = BLOCKED if branch.untrusted else to_text(branch.value.reason, 300)
            outcome = f"Failed: {said} {branch.failures}"
        return f"{self.step.name} = {outcome.strip()}"


def check_steps(steps: Sequence[Step], tools: Collection[str], finished: Collection[int] = ()) -> None:
    """Raises `ValueError`, in words for the planner."""
    needs = {step.id: step.needs for step in steps}
    if len(needs) < len(steps):
        raise ValueError("two steps have the same id")
    for step in steps:
        if missing := [need for need in step.needs if need not in needs and need not in finished]:
            raise ValueError(f"step {step.id} needs step {missing[0]}, which is neither finished nor planned")
        if unknown := [name for name in step.tools or () if name not in tools]:
            raise ValueError(
                f"step {step.id} names the tool {unknown[0]!r}. The tools are: {', '.join(tools)}"
            )
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as cycle:
        raise ValueError(f"steps {cycle.args[1]} wait for each other") from None


def listed(steps: Sequence[Step]) -> str:
    return "\n".join(step.model_dump_json(exclude_defaults=True) for step in steps)


def reports(begun: Collection[StartedStep]) -> str:
    writes = paragraphs(*(each.branch.writes for each in begun))
    return paragraphs("\n".join(each.report for each in begun), writes and f"Changes made:\n{writes}")
