"""Model calls as nodes: one that is read whole, and one whose reply adds more nodes as it streams."""

from collections.abc import Awaitable, Callable
from typing import Any

from planstream.answers import OutputType, without_reasoning
from planstream.compiler.workspace import Workspace
from planstream.models.protocol import BrokenStream, Model, Request, ToolUse, user_message
from planstream.planning import Written
from planstream.replies import read_reply
from planstream.scheduler.errors import ModelError, PlanError
from planstream.scheduler.events import PlanText
from planstream.scheduler.node import Call, Origin
from planstream.workers.contract import Misfit

OnText = Callable[[str], bool | None]  # returns True to stop reading


class _ModelCall(Call):
    __slots__ = ("_work",)

    def __init__(
        self, workspace: Workspace, role: str, parents: Origin, work: Callable[[], Awaitable[str]]
    ) -> None:
        super().__init__(workspace.namer.numbered(role), "model", "model", (), [workspace.after, parents])
        self._work = work

    def work(self) -> Awaitable[str]:
        return self._work()


async def generate(
    workspace: Workspace, model: Model, request: Request, on_text: OnText | None = None
) -> str:
    """One whole reply, for a node that is already running."""

    def on_chunk(chunk: str | ToolUse) -> bool | None:
        return on_text(chunk) if on_text and isinstance(chunk, str) else None

    reply = await read_reply(model, request, workspace.budget, on_chunk, workspace.driver.pace)
    if reply.finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")
    return reply.text


async def ask_for_text(
    workspace: Workspace,
    role: str,
    model: Model,
    request: Request,
    on_text: OnText | None = None,
    parents: Origin = None,
) -> str:
    call = _ModelCall(workspace, role, parents, lambda: generate(workspace, model, request, on_text))
    await workspace.driver.wait(workspace.add_call(call))
    workspace.after = call.name
    if call.error:
        raise call.error
    return str(call.value)


async def ask_for_value(
    workspace: Workspace,
    role: str,
    model: Model,
    request: Request,
    output: OutputType,
    check: Callable[[Any], object] | None,
    on_text: OnText | None,
) -> Any:
    """A reply that is of no use is asked for once more, with the reason."""
    for _ in range(2):
        reply = without_reasoning(await ask_for_text(workspace, role, model, request, on_text))
        try:
            if not reply:
                raise ValueError("it is empty")
            value = output.of_reply(reply)
            if check:
                check(value)
            return value
        except Misfit as misfit:
            problem = misfit.explain("reply")
        except ValueError as error:
            problem = str(error)
        said = {"role": "assistant", "content": reply or "(nothing)"}
        request = request.followed_by(said, user_message(f"That reply is wrong: {problem}. Write it again."))
    raise ModelError(f"the {role} gave no usable reply in two tries: {problem}")


async def ask_for_plan(
    workspace: Workspace,
    model: Model,
    request: Request,
    written: Written,
    parents: Origin = None,
    role: str = "planner",
) -> None:
    """Each step that it writes adds more nodes, which may outlast this call."""
    driver = workspace.driver

    def on_chunk(chunk: str | ToolUse) -> bool:
        if isinstance(chunk, str):
            driver.emit(PlanText(driver.now(), planner.name, chunk))
        return written.take(chunk)

    async def work() -> str:
        driver.begin(planner)
        reply = await read_reply(model, request, workspace.budget, on_chunk, driver.pace)
        written.end(reply.finish)
        return reply.text

    planner = _ModelCall(workspace, role, parents, work)
    planner.pooled = False  # at concurrency=1 the tools could not otherwise overlap with it
    written.plan.written_by(workspace.add_call(planner))
    await driver.wait(planner)
    written.author = planner.name
    written.plan.abandon()
    if isinstance(planner.error, PlanError | BrokenStream):
        written.error = planner.error
    elif planner.error:
        await written.plan.outcome()  # calls in flight finish, and are kept
        raise planner.error
