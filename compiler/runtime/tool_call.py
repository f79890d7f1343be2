"""The node for one call of a tool, from the check of its arguments through its gates to its result."""

from __future__ import annotations

from collections.abc import Awaitable, Hashable
from typing import TYPE_CHECKING, Any

from planstream.compiler.compute.copies import unshared
from planstream.compiler.ir import Invoke
from planstream.compiler.runtime.frames import Frame
from planstream.compiler.runtime.nodes import has_value, origin_of, pending, value_of
from planstream.compiler.runtime.order import Order
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ContractError, Rejected, Stop
from planstream.scheduler.node import DONE, Call, Node
from planstream.workers.backends.remote import remotes_in
from planstream.workers.isolation import IMMUTABLE, detach
from planstream.workers.job import Job, RunJob

if TYPE_CHECKING:
    from planstream.compiler.runtime.workspace import Workspace


class ToolCall(Call):
    """A node for one call of a tool.

    It checks its arguments, waits for its turn, and then runs unless it can reuse a result.
    """

    __slots__ = (
        "_failure",
        "_gate",
        "_gates_passed",
        "advice",
        "callee",
        "checked",
        "corrected",
        "derived",
        "earlier_key",
        "edited",
        "edits",
        "identity",
        "inner",
        "items",
        "key",
        "lap",
        "order",
        "resource",
        "site",
        "superseded",
        "tried_before",
        "twin",
        "workspace",
        "written",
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
        needs, control = pending(arguments.values()), frame.control
        if site.after:
            needs += pending([frame.variables[name] for name in site.after])
        parents = origin_of(needs) if control is None else [control, origin_of(needs)]
        self.items = frame.items if site.text else ()  # a part of its words
        Call.__init__(self, name, site.tool.name, site.kind, needs + pending(self.items), parents)
        self.args = arguments
        self.site = site
        self.callee = site.tool
        self.lap = frame.lap
        self.key = name
        self.earlier_key: str | None = None  # if it tries again what another run began
        self.tried_before = False  # by a process that stopped before it knew the outcome
        self.superseded = False  # by another try, in a later plan, with the same key
        self.identity: Hashable = None  # by which equal calls are found, once it is needed
        self.inner: tuple[Workspace, ...] = ()  # of a recipe or an agent, one for each try
        self.pooled = site.tool.policy.pooled
        self.timing = site.tool.policy.timing
        self.order = order
        self.workspace = workspace
        self.checked: dict[str, Any] | None = None
        self.twin: ToolCall | None = None  # the equal call whose outcome this one shares
        self.resource = self._early_resource() if site.tool.resource_arguments else site.tool.resource
        self.advice = ""  # for its actor, if it gives no result
        self.corrected = False  # a critic replaced its arguments
        self.written: dict[str, Any] | None = None  # the plan's arguments, if a hook or a person changed them
        self.edited = False  # by a person, who has thereby approved it
        self.edits: tuple[str, ...] = ()  # the arguments to which that person gave other values
        self.derived = False  # its arguments, or its being made, depend on an untrusted result
        self._gates_passed = 0
        self._gate: Node | None = None  # what a gate, or a rescue, has it wait for
        self._failure: Exception | None = None  # while a rescue holds it

    def _early_resource(self) -> str | None:
        """Known now if the arguments that it names are, so that others need not wait to find out."""
        tool = self.callee
        named = {name: self.args[name] for name in tool.resource_arguments if name in self.args}
        if pending(list(named.values())):
            return None
        try:
            return tool.resource_of(
                {name: tool.contract.check_argument(name, v) for name, v in named.items()}
            )
        except Exception:
            return None  # the call fails in its turn

    @property
    def idempotency_key(self) -> str:
        workspace = self.workspace
        return self.earlier_key or f"{workspace.host.run_id}:{workspace.hooks.journal.generation}{self.key}"

    @property
    def changed_nothing(self) -> bool:
        """Whether its tool has said so. `Rejected` speaks for one try, and not for inner calls.

        A write that is not idempotent is retried only after a 429, so its earlier tries changed nothing too.
        """
        covers_all_tries = self.attempts == 1 or not self.callee.idempotent
        is_only_call = self.key == self.name and not (self.tried_before or self.earlier_key)
        is_rejected = isinstance(self.error, Rejected) and not self.callee.policy.nested
        return is_rejected and covers_all_tries and is_only_call

    @property
    def _overlaps(self) -> bool:
        return self.order.is_batch and self.callee.is_unmarked

    def hold_lanes(self) -> None:
        if self.order.has_writes:
            is_in_line = self.callee.effect == "write" and not self._overlaps
            self.order.hold(self, self.resource, (self.resource,) if is_in_line else ())

    def step(self, driver: Driver) -> None:
        if self.twin:
            self._share(driver, self.twin)
            return
        if self._gate:
            self._after_gate(driver, self._gate)
            return
        if self.checked is None:
            self._check()
        workspace = self.workspace
        if self.callee.effect == "read":
            if not self.order.may_start(self, "read", self.resource):
                return
            self.twin = workspace.reads.twin_of(self)
        else:
            resource = None if workspace.repeats.restating.is_open else self.resource  # that goes in order
            if not self.order.may_start(self, "write", resource, overlaps=self._overlaps):
                return
            ahead = workspace.repeats.writes[-1:] if self.waiting_for == "write" else []
            if ahead and ahead[0].callee.is_unmarked and self.callee.is_unmarked:
                workspace.catalog.warn_of_unmarked("their calls have had to wait for each other")
            self.twin = workspace.repeats.admit(self)
            if not self.twin:
                workspace.reads.note_write(self.resource)
        if self.twin:
            self.held_by = [self.held_by, self.twin.name]
            driver.note_wait(self, "twin")
            driver.unit.wait(self, [self.twin], tolerant=True)
        else:
            self.order.places[self].committed = True
            self.pass_gates(driver)

    def _share(self, driver: Driver, twin: ToolCall) -> None:
        """Take the outcome of an equal call, which has settled."""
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

    def pass_gates(self, driver: Driver) -> None:
        """Take the call through its gates, once its turn has come and it has no result to reuse."""
        hooks, gates = self.workspace.hooks, self.workspace.hooks.start_gates
        if hooks.wrap and self.kind == "tool":
            gates, self.pooled = (), False
        if hooks.gates or hooks.journal_gates or self._gates_passed:
            gates = (*hooks.gates, *hooks.journal_gates, *gates)[self._gates_passed :]
        for gate in gates:
            self._gates_passed += 1
            if node := gate(self):
                self._wait_for(driver, node)
            if self._gate or self.settled:
                return
        driver.submit(self)

    def work_failed(self, driver: Driver, error: BaseException) -> None:
        rescue = self.workspace.hooks.rescue
        if rescue and isinstance(error, Exception) and not self.settled and (node := rescue(self, error)):
            self._failure = error
            self._wait_for(driver, node)
        else:
            driver.unit.fail(self, error)

    def correct(self, arguments: dict[str, Any]) -> None:
        """Replace the call's arguments, as if its plan had these. Raises `ContractError`."""
        self.checked = self.check_instead(arguments)
        self.args, self.written, self.corrected, self.edited = arguments, None, True, False
        self.identity = None
        self._gates_passed = 0

    def rewrite(self, arguments: dict[str, Any]) -> None:
        """Make the call with other arguments. It is still known by those written. Raises `ContractError`."""
        self.checked = self.check_instead(arguments)
        self.args, self.written, self.identity = arguments, self.as_written, None

    @property
    def as_written(self) -> dict[str, Any]:
        return self.args if self.written is None else self.written

    def check_instead(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Other arguments must fit, and touch the resource that the call has waited its turn for."""
        parameters = self.callee.parameters
        if missing := [name for name in parameters.get("required", ()) if name not in arguments]:
            raise ContractError(f"{self.tool}() needs the argument {missing[0]!r}")
        unknown = [name for name in arguments if name not in parameters["properties"]]
        if unknown and not parameters.get("additionalProperties"):
            raise ContractError(f"{self.tool}() has no argument {unknown[0]!r}")
        checked = self._checked(arguments)
        if (resource := self.callee.resource_of(checked)) != self.resource:
            raise ContractError(
                f"{self.tool}() has waited its turn for {self.resource!r}, so it cannot touch {resource!r}"
            )
        return checked

    def _wait_for(self, driver: Driver, node: Node) -> None:
        self._gate = node
        driver.unit.wait(self, [node], tolerant=True)

    def _after_gate(self, driver: Driver, node: Node) -> None:
        failure, self._failure, self._gate = self._failure, None, None
        self.held_by = [self.held_by, node.origin]
        if failure and not node.value:
            driver.unit.fail(self, failure)
        elif node.state == DONE:
            if (
                self.callee.effect == "write" and not self._gates_passed
            ):  # `correct` has made it another write
                self.workspace.repeats.check(self)
            self.pass_gates(driver)
        elif node.error:
            driver.unit.fail(self, node.error)
        else:
            driver.unit.cancel(self)

    def mark(self) -> None:
        """Mark the call's result as untrusted."""
        schema = self.args.get("fields") if self.kind == "model" else self.callee.contract.returns
        self.workspace.trust.mark(self.name, schema)

    def _check(self) -> None:
        trust = self.workspace.trust
        self.derived = bool(trust.marked) and trust.is_derived(self.parents)
        if self.derived or self.callee.untrusted:
            self.mark()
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
        if (wrap := self.workspace.hooks.wrap) and self.kind == "tool":
            return wrap(self)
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
            )
        )
        return _copied(result) if self.workspace.catalog.has_writes else result

    def on_settled(self) -> None:
        if self.checked is None:  # never got its inputs: the record keeps those that exist
            self.args = {name: value_of(operand) for name, operand in self.args.items() if has_value(operand)}
        self.checked = None
        if self.error:
            if isinstance(self.error, Stop):
                self.budget.abort(self.error)
            tool = self.callee
            if tool.is_unmarked and tool.retries and self.attempts == 1 and not tool.idempotent:
                self.workspace.catalog.warn_of_unmarked("`retries` was not used")
        if type(self.value) not in IMMUTABLE:  # the heap goes by identity, so no two results may share a part
            if self.twin:
                self.value = detach(self.value)
            elif not self.workspace.catalog.has_writes:  # or else `work` has copied it
                self.value = unshared(self.value, self.workspace.result_parts)
        self.order.leave(self)


async def _copied(result: Awaitable[Any]) -> Any:
    """A tool may return a live object, such as a row of its own table, which a later write would change."""
    return detach(await result)
