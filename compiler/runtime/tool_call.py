"""The node for one call of a tool, from the check of its arguments through its stages to its result."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Literal, NamedTuple

from planstream.compiler.compute.copies import unshared
from planstream.compiler.ir import Invoke
from planstream.compiler.runtime.frames import Frame
from planstream.compiler.runtime.nodes import has_value, origin_of, pending, value_of
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.stages import PARKED
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ContractError, Rejected, RunFailed, Stop
from planstream.scheduler.node import DONE, Call, Node
from planstream.workers.backends.remote import remotes_in
from planstream.workers.isolation import IMMUTABLE, detach
from planstream.workers.job import Job, RunJob

Changer = Literal["hook", "person", "critic"]


class Change(NamedTuple):
    """Who last gave a call other arguments, and those by which it is still known."""

    by: Changer
    written: dict[str, Any]


class ToolCall(Call):
    """A node for one call of a tool. It checks its arguments, and then goes through its plan's stages.

    Attributes:
        checked: Its arguments as the tool gets them, while it is going on.
        sources: The origin of its arguments.
        items: The operands of the loops round it, which are a part of a write's words.
        twin: The equal call whose outcome it shares, or for whose sake it was refused.
        inner: Of a recipe or an agent, a workspace for each try.
        key: Its idempotency key, if that is an earlier try's.
        is_retry: Whether an earlier try, by a plan or a process, may have taken effect.
        given: Of an external tool, the result that has come from outside.
        advice: For its actor, if it gives no result.
    """

    __slots__ = (
        "_awaited", "_failure", "_stage", "advice", "callee", "change", "checked", "given", "identity",
        "inner", "is_retry", "items", "key", "lap", "order", "resource", "site", "sources",
        "twin", "workspace",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        site: Invoke,
        arguments: dict[str, Any],
        frame: Frame,
        order: Order,
        workspace: Workspace,
    ) -> None:
        tool, needs, control = site.tool, pending(arguments.values()), frame.control
        self.sources = parents = origin_of(needs)
        if site.after:
            needs += pending([frame.variables[name] for name in site.after])
            parents = origin_of(needs)
        if control is not None:
            parents = [control, parents]
        self.items = frame.items if site.text else ()
        Call.__init__(
            self, name, tool.name, site.kind, needs + pending(self.items) if self.items else needs, parents
        )
        self.args = arguments
        self.site = site
        self.callee = tool
        self.lap = frame.lap
        self.order = order
        self.workspace = workspace
        self.pooled = tool.policy.pooled
        self.timing = tool.policy.timing
        self.must_finish = tool.effect == "write" and not tool.policy.nested
        self.resource = self._early_resource() if tool.resource_arguments else tool.resource
        self.checked: dict[str, Any] | None = None
        self.identity: Hashable = None  # by which equal calls are found, once it is needed
        self.twin: ToolCall | None = None
        self.inner: tuple[Workspace, ...] = ()
        self.key: str | None = None
        self.is_retry = False
        self.change: Change | None = None
        self.advice = ""
        self.given: Any = None
        self._stage = 0
        self._awaited: Node | None = None  # what a stage has it wait for
        self._failure: Exception | None = None  # while a stage holds it after that

    def _early_resource(self) -> str | None:
        """Known now if the arguments that it names are, so that others need not wait to find out."""
        tool = self.callee
        named = {name: self.args[name] for name in tool.resource_arguments if name in self.args}
        if self.site.spreads or pending(list(named.values())):
            return None
        try:
            return tool.resource_of(
                {name: tool.contract.check_argument(name, v) for name, v in named.items()}
            )
        except Exception:
            return None  # the call fails in its turn

    @property
    def idempotency_key(self) -> str:
        return self.key or f"{self.workspace.host.run_id}:{self.workspace.journal.generation}{self.name}"

    @property
    def changed_nothing(self) -> bool:
        """Whether its tool has said so. `Rejected` speaks for one try, and not for inner calls.

        A write that is not idempotent gets further tries only while each is turned away.
        """
        has_other_tries = self.is_retry or (self.attempts > 1 and self.callee.idempotent)
        return isinstance(self.error, Rejected) and not (has_other_tries or self.callee.policy.nested)

    @property
    def derived(self) -> bool:
        """Whether its arguments, or its being made, depend on an untrusted result."""
        return self.name in self.workspace.trust.derived

    @property
    def overlaps(self) -> bool:
        """Whether it is a write only for want of a mark, and its author has said that it is independent."""
        return self.order.is_batch and self.callee.is_unmarked

    @property
    def as_written(self) -> dict[str, Any]:
        return self.change.written if self.change else self.args

    def is_changed_by(self, changer: Changer) -> bool:
        return self.change is not None and self.change.by == changer

    def hold_lanes(self) -> None:
        if self.order.has_writes:
            is_in_line = self.callee.effect == "write" and not self.overlaps
            self.order.hold(self, self.resource, (self.resource,) if is_in_line else ())

    def step(self, driver: Driver) -> None:
        if self.checked is None:
            self._check()
        elif self._awaited and not self._has_waited(driver, self._awaited):
            return
        for stage in self.order.stages.entering[self._stage :]:
            if (node := stage.enter(self)) is PARKED:
                return
            self._stage += 1
            if node:
                self._wait_for(driver, node)
            if node or self.settled:
                return
        driver.submit(self)

    async def pass_other_stages(self, until: Callable[[], bool]) -> None:
        """For a stage that has taken over its work: go through those that follow. Raises if one refuses."""
        for stage in self.order.stages.entering[self._stage + 1 :]:
            if node := stage.enter(self):
                await self.workspace.driver.wait(node)
                if node.error:
                    raise node.error
            if self.settled:
                raise RunFailed("it was cancelled")
            if until():
                return

    def _wait_for(self, driver: Driver, node: Node) -> None:
        self._awaited = node
        driver.unit.wait(self, [node], tolerant=True)

    def _has_waited(self, driver: Driver, node: Node) -> bool:
        """Returns whether the call goes on, now that this has settled."""
        failure, self._failure, self._awaited = self._failure, None, None
        self.held_by = [self.held_by, node.origin]
        if error := failure if failure and not node.value else node.error:
            driver.unit.fail(self, error)
        elif node.state != DONE:
            driver.unit.cancel(self)
        return not self.settled

    def follow(self, twin: ToolCall) -> Node | None:
        """For a stage: give the call the outcome of an equal one, once that has settled."""
        driver = self.workspace.driver
        if self.twin is None:
            self.twin, self.held_by = twin, [self.held_by, twin.name]
            driver.note_wait(self, "twin")
            driver.unit.wait(self, [twin], tolerant=True)
            return PARKED
        self.started, self.reused, self.advice = driver.now(), True, twin.advice
        used: ToolCall | None = twin
        while used and not self.guessed:
            used.guessed, used = False, used.twin
        if twin.name in self.workspace.trust.marked:
            self.mark()
        if twin.state == DONE:
            driver.unit.finish(self, twin.value)
        elif twin.error:
            driver.unit.fail(self, twin.error)
        else:
            driver.unit.cancel(self)
        return None

    def on_start(self) -> None:
        for stage in self.order.stages.starting:
            stage.start(self)

    def work_failed(self, driver: Driver, error: BaseException) -> None:
        for stage in self.order.stages.failing:
            if isinstance(error, Exception) and not self.settled and (node := stage.fail(self, error)):
                self._failure = error
                self._wait_for(driver, node)
                return
        driver.unit.fail(self, error)

    def rewrite(self, arguments: dict[str, Any], by: Changer) -> None:
        """Make the call with other arguments. Raises `ContractError`.

        It is still known by those that were written, but a critic's are as if its plan had them, and so go
        through the stages again.
        """
        self.checked = self.check_instead(arguments)
        self.change = Change(by, arguments if by == "critic" else self.as_written)
        self.args, self.identity = arguments, None
        if by == "critic":
            self._stage = 0

    def check_instead(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Other arguments must fit, and touch the resource that the call has waited its turn for."""
        self._check_names(arguments)
        checked = self._checked(arguments)
        if (resource := self.callee.resource_of(checked)) != self.resource:
            raise ContractError(
                f"{self.tool}() has waited its turn for {self.resource!r}, so it cannot touch {resource!r}"
            )
        return checked

    def _check_names(self, arguments: dict[str, Any]) -> None:
        if missing := [name for name in self.callee.parameters.get("required", ()) if name not in arguments]:
            raise ContractError(f"{self.tool}() needs the argument {missing[0]!r}")
        if unknown := [name for name in arguments if not self.callee.takes(name)]:
            raise ContractError(f"{self.tool}() has no argument {unknown[0]!r:.80}")

    def _spread(self) -> None:
        """From here on it is as if each argument that `**` gives had been written out."""
        arguments: dict[str, Any] = {}
        for name, operand in self.args.items():
            more = value_of(operand) if name in self.site.spreads else {name: operand}
            if twice := arguments.keys() & more.keys():
                raise ContractError(f"{self.tool}() is given {min(twice)!r:.80} twice")
            arguments |= more
        self._check_names(arguments)
        self.args = arguments

    def mark(self) -> None:
        """Mark the call's result as untrusted."""
        schema = self.args.get("fields") if self.kind == "model" else self.callee.contract.returns
        self.workspace.trust.mark(self.name, schema)

    def _check(self) -> None:
        trust = self.workspace.trust
        if trust.marked and trust.is_derived(self.parents):
            trust.derived.add(self.name)
            self.mark()
        elif self.callee.untrusted:
            self.mark()
        if self.site.spreads:
            self._spread()
        for name, operand in self.args.items():
            if isinstance(operand, Call):
                self.args[name] = value = operand.value
                if type(value) not in IMMUTABLE:
                    self.workspace.arguments.weigh(value)
            elif type(operand) not in IMMUTABLE:
                self.args[name] = value = value_of(operand)
                self.workspace.arguments.admit(value)
        self.checked = self.checked_arguments()
        if self.resource is None and self.callee.resource_arguments:
            self.resource = self.callee.resource_of(self.checked)
            self.hold_lanes()

    def checked_arguments(self) -> dict[str, Any]:
        return self._checked(self.args)

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self.callee.policy.on_cluster:
            return self.workspace.arguments.check(self.callee, arguments)
        away = {name: value for name, value in arguments.items() if remotes_in(value)}  # checked there
        return self.callee.check({name: v for name, v in arguments.items() if name not in away}) | away

    def work(self) -> Awaitable[Any]:
        if self._stage < len(stages := self.order.stages.entering):
            return stages[self._stage].work(self)
        return self.run_by(self.callee.policy.run)

    def run_by(self, run: RunJob) -> Awaitable[Any]:
        assert self.checked is not None
        result = run(
            Job(
                self.callee,
                self.checked,
                self,
                self.workspace.host,
                self.idempotency_key,
                self.resource,
                self.workspace.arguments.identities,
                self.given,
            )
        )
        return _copied(result) if self.workspace.catalog.has_writes else result

    def on_settled(self) -> None:
        if self.checked is None:  # never got its inputs: the record keeps those that exist
            self.args = {name: value_of(operand) for name, operand in self.args.items() if has_value(operand)}
        self.checked = None
        if isinstance(self.error, Stop):
            self.budget.abort(self.error)
        if type(self.value) not in IMMUTABLE:  # the heap goes by identity, so no two results may share a part
            if self.twin:
                self.value = detach(self.value)
            elif not self.workspace.catalog.has_writes:  # or else `work` has copied it
                self.value = unshared(self.value, self.workspace.result_parts)
        for stage in self.order.stages.ending:
            stage.end(self)
        self.order.leave(self)


async def _copied(result: Awaitable[Any]) -> Any:
    """A tool may return a live object, such as a row of its own table, which a later write would change."""
    return detach(await result)
