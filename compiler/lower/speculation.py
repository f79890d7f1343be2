"""Starts reads that the plan may never reach: in both arms of a pending branch, and behind a pending guard.

The arms are lowered a second time, aside, where nothing that fails or waits can touch the plan. When
the real arm is lowered, each of its reads finds its equal among these guesses and shares the result,
as any two equal reads do. So a guess changes no value and no write.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, assert_never

from anyio.lowlevel import checkpoint

from planstream.compiler import ir
from planstream.compiler.kin import Kin
from planstream.compiler.lower.expressions import Lowering
from planstream.compiler.runtime.frames import Frame, Variables
from planstream.compiler.runtime.guards import Position
from planstream.compiler.runtime.heap import Heap
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.turn_order import stages_of
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import DONE, Call, Node
from planstream.workers.options import Effect

MAX_GUESSES = 16  # for one arm


class Speculating(Lowering):
    """A `Lowering` that also starts the reads of a branch before its condition is known."""

    def __init__(self, workspace: Workspace, order: Order) -> None:
        super().__init__(workspace, order)
        self._aside = aside = Workspace(workspace.catalog, workspace.host, workspace.budget, workspace)
        aside.part(Reads).shared = workspace.part(Reads).current
        workspace.children.append(aside)
        ended = _Then(lambda driver: driver.cancel(aside.calls))
        self._unit.wait(ended, [order.finished], tolerant=True)

    def invoke(self, site: ir.Invoke, arguments: dict[str, Any], frame: Frame) -> Any:
        position, call = self.now(frame), super().invoke(site, arguments, frame)
        if _may_guess(site) and self.order.is_guarded(position):
            order = _Turns(self._aside, self.order, position, call)
            _guess(
                f"{call.name}?", site, dict(arguments), replace(frame, guard=order.root), order, self._aside
            )
        return call

    def guess(self, test: Node, branch: ir.If | ir.Choose, frame: Frame) -> Iterator[None]:
        position = (*frame.prefix, frame.count + 0.5)  # after all that is earlier, and before the branch
        driver = self._aside.driver
        arms = [
            _Arm(
                self._aside,
                self.heap,
                _Turns(self._aside, self.order, position, test),
                position,
                frame,
                taken,
            )
            for taken in (True, False)
        ]

        async def call_off_the_loser() -> None:
            await checkpoint()  # by when the winner's calls have found the guesses that they share
            for arm in arms:
                if test.state != DONE or test.value != arm.taken:
                    driver.cancel([call for call in arm.calls if not arm.is_wanted(call)])

        self._unit.wait(
            _Then(lambda driver: driver.complete(Node(), call_off_the_loser)), [test], tolerant=True
        )
        if isinstance(branch, ir.Choose):
            for arm, expression in zip(arms, (branch.then, branch.otherwise), strict=True):
                arm.lower(expression, arm.frame)
            return
        for arm, block in zip(arms, (branch.body, branch.otherwise), strict=True):
            for _ in arm.walk(block, arm.frame):
                if test.settled:
                    return
                yield


def _may_guess(site: ir.Invoke) -> bool:
    tool = site.tool
    needs_leave = tool.approval or tool.external or tool.reflect or tool.policy.nested or tool.policy.limited
    return tool.effect == "read" and site.kind == "tool" and not needs_leave


def _guess(
    name: str, site: ir.Invoke, arguments: dict[str, Any], frame: Frame, order: Order, aside: Workspace
) -> ToolCall:
    call = ToolCall(name, site, arguments, frame, order, aside)
    call.guessed = True
    order.enter(call, frame.next_position(), frame.guard, site.where)
    aside.add_call(call)
    return call


class _Then(Node):
    """A node that runs a callback once its needs have settled."""

    __slots__ = ("_act",)

    def __init__(self, act: Callable[[Driver], None]) -> None:
        super().__init__()
        self._act = act

    def step(self, driver: Driver) -> None:
        driver.unit.finish(self)
        self._act(driver)


class _Turns(Order):
    """The ordering rules for guesses, which are the reads that start before their branch is decided.

    A guess starts only while the condition is pending, after earlier writes, and in a spare slot.
    """

    def __init__(self, aside: Workspace, real: Order, position: Position, test: Node) -> None:
        super().__init__(driver := aside.driver, has_writes=False)
        self.stages = stages_of(aside)
        self._real = real
        self._position = position
        self._test = test
        self._later = Node()  # a condition may be only a few steps of this same tick away
        driver.complete(self._later, checkpoint)

    def may_start(self, call: Call, effect: Effect, resource: str | None, *, overlaps: bool = False) -> bool:
        if not self._later.settled:
            self._unit.wait(call, [self._later])
        elif self._test.settled or not (self._driver.pool.has_room and call.budget.has_calls_to_spare):
            self._unit.skip(call)
        else:
            return self._real.may_guess(call, self._position, resource)
        return False


class _Arm(Lowering):
    """The lowering of one arm of an undecided branch, done aside from the plan to start the arm's reads."""

    def __init__(
        self, aside: Workspace, heap: Heap, order: _Turns, position: Position, frame: Frame, taken: bool
    ) -> None:
        super().__init__(aside, order)
        self.taken = taken
        self.calls: list[ToolCall] = []
        self.frame = Frame(Variables(frame.variables), order.root, (), frame.control, frame.suffix, frame.lap)
        self.heap, self.allows_bulk = heap, False
        self.inline = lambda call, frame: self._skip(call.uses, frame)
        self._position = position
        self._mark = "?" + ".".join(str(int(part)) for part in position) + ("" if taken else "-else")
        self._over = False  # what comes after a write would have to see it
        self._changed: list[Kin] = []  # a guess changes nothing, so it cannot read what the arm would have
        self._unknown = Node()
        self._unit.skip(self._unknown)

    def is_wanted(self, call: ToolCall) -> bool:
        followers = (n for n in call.dependents if isinstance(n, ToolCall) and n.twin is call)
        return any(not follower.settled and follower not in self.calls for follower in followers)

    def walk(self, block: ir.Block, frame: Frame) -> Iterator[None]:
        """Yields whenever it has caught up with the text."""
        done = 0
        while not self._over and (done < len(block.statements) or not block.closed):
            if done == len(block.statements):
                yield
                continue
            statement, done = block.statements[done], done + 1
            if isinstance(statement, ir.Assign):
                operand = self.lower(statement.value, frame)
                for target in statement.targets:
                    self.bind(target, operand, frame)
            elif isinstance(statement, ir.End):
                for _, expression in statement.values:
                    self.lower(expression, frame)
                return
            elif isinstance(statement, ir.Jump | ir.Raise | ir.Rest):
                return
            elif isinstance(statement, ir.If | ir.For | ir.While | ir.Try):
                yield from self._inner_block(statement, frame)
            else:
                assert_never(statement)

    def _inner_block(self, statement: ir.Compound, frame: Frame) -> Iterator[None]:
        """Both arms of an inner branch, such as an elif, and nothing of a loop's body or a try's."""
        if isinstance(statement, ir.For):
            self.lower(statement.items, frame)
        elif isinstance(statement, ir.If):
            self.lower(statement.test, frame)
            for block in (statement.body, statement.otherwise):
                yield from self.walk(block, frame.child(Variables(frame.variables)))
        while not statement.otherwise.closed:
            yield
        self._skip(statement.uses, frame)

    def _skip(self, uses: ir.Uses, frame: Frame) -> Node:
        self._over |= bool(uses.writes)
        frame.variables.update(dict.fromkeys(uses.assigned, self._unknown))
        self._changed += [kin for _, kin in uses.changes]
        return self._unknown

    def change(self, change: ir.Change, operands: list[Any], frame: Frame) -> Any:
        self._changed += filter(None, [change.operands[0].kin])
        return self._unknown

    def variable(self, expression: ir.Var, frame: Frame) -> Any:
        is_stale = any(kin.root in expression.kin.levels() for kin in self._changed)
        return self._unknown if is_stale else super().variable(expression, frame)

    def tick(self, clock: ir.Clock, frame: Frame) -> Any:
        self._over |= clock.seconds is not None
        return self._unknown

    def hold(self, region: Node, uses: ir.Uses, inner: Frame) -> None:
        self._changed += [kin for _, kin in uses.changes]
        super().hold(region, replace(uses, changes=set()), inner)

    def now(self, frame: Frame) -> Position:
        return self._position

    def invoke(self, site: ir.Invoke, arguments: dict[str, Any], frame: Frame) -> Any:
        self._over |= site.tool.effect == "write"
        if self._over or not _may_guess(site) or len(self.calls) >= MAX_GUESSES:
            return self._unknown
        name = f"{site.name}{frame.suffix}{self._mark}"
        if any(call.name == name for call in self.calls):  # both arms of an inner branch may assign one name
            name += f"#{len(self.calls) + 1}"
        self.calls.append(_guess(name, site, arguments, frame, self.order, self._workspace))
        return self.calls[-1]
