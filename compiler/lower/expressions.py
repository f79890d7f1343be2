"""Turns checked expressions into nodes.

Lowering is evaluation with holes. Where every operand is a value, the result is worked out at
once; where one is a node, the result is a node. `when` does the same for control flow.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, assert_never

from planstream.compiler import ir
from planstream.compiler.compute import fields, operators
from planstream.compiler.compute.cost import PER_STEP, Cost
from planstream.compiler.compute.functions import Failure
from planstream.compiler.runtime.cluster import Fetch
from planstream.compiler.runtime.frames import UNBOUND, Frame, Growing, Variables
from planstream.compiler.runtime.nodes import Compute, Expand, Gather, Narrowed, ToolCall, pending
from planstream.compiler.runtime.order import NEVER, Guard, Order
from planstream.compiler.source import Where
from planstream.scheduler.node import Node, Timing
from planstream.workers.backends.remote import remotes_in

if TYPE_CHECKING:
    from planstream.compiler.runtime.workspace import Workspace

Body = Callable[[Any, Frame], Any]
_UNKNOWN = Timing()


class Merge(Expand):
    """A node for the value of a variable after a branch or a loop, which may have left it unbound."""

    __slots__ = ()


class Lowering:
    """The evaluator that turns checked expressions into values where it can, and into nodes where it must
    wait.
    """

    def __init__(self, workspace: Workspace, order: Order) -> None:
        self.order = order
        self._workspace = workspace
        self._has_cluster = workspace.catalog.has_cluster
        self._unit = workspace.driver.unit
        self.cost = Cost()

    def lower(self, expression: ir.Expr, frame: Frame) -> Any:
        match expression:  # the commonest forms come first
            case ir.Const():
                return expression.value
            case ir.Var():
                return self._variable(expression, frame)
            case ir.Invoke():
                return self._invocation(expression, frame)
            case ir.Apply():
                operands = [self.lower(operand, frame) for operand in expression.operands]
                return self.apply(expression.function, operands, frame, expression.where)
            case ir.Collect():
                return self.gather([self.lower(item, frame) for item in expression.items], expression.kind)
            case ir.Keep():
                return self._keep(expression, frame)
            case ir.Let():
                return self._let(expression, frame)
            case ir.Choose():
                return self._choice(expression, frame)
            case ir.Attempt():
                return self._attempt(expression, frame)
            case ir.Each():
                return self._comprehension(expression, frame)
            case _:
                assert_never(expression)

    def apply(self, function: Callable[..., Any], operands: Sequence[Any], frame: Frame, where: Where) -> Any:
        """`function(cost, *operands)`, now if it can be and succeeds, or else as a node."""
        if self._has_cluster and function is not _bound:
            deep = function not in (_paid_items, appendable)
            operands = [self.here(operand, frame, where, deep=deep) for operand in operands]
        failure = None
        if not pending(operands):
            try:
                return function(self.cost, *operands)
            except Exception as error:
                failure = error
        node = Compute(functools.partial(function, self.cost), operands, self.order)
        if frame.control is not None:  # a loop's item is a plain value, with no origin of its own
            node.origin = [node.origin, frame.control]
        self.order.enter(node, frame.next_position(), frame.guard, where)
        self.order.hold(node)
        if failure:
            self._unit.fail(node, failure)
        return self._unit.add(node)

    def here(self, operand: Any, frame: Frame, where: Where, *, deep: bool = True) -> Any:
        """The operand, for a use that cannot be made of a value on a cluster."""
        if not self._has_cluster or not (isinstance(operand, Node) or remotes_in(operand)):
            return operand
        node = Fetch(operand, self.order, deep=deep)
        self.order.enter(node, frame.next_position(), frame.guard, where)
        self.order.hold(node)
        return self._unit.add(node)

    def hold(self, region: Expand, uses: ir.Uses, frame: Frame) -> None:
        """Tell the order, and the queue for slots, what a region may add."""
        self.order.hold(region, writes=uses.writes, ends=uses.ends)
        for name in uses.narrowed:  # even if the region never runs
            if frame.variables[name] is not UNBOUND:
                self._withhold(self.read(name, frame.variables), frame)
        region.timing = _UNKNOWN if uses.calls else None

    def when(self, operand: Any, body: Body, frame: Frame, uses: ir.Uses, where: Where) -> Any:
        """`body(value, frame)`, now if the operand is a value, or else once it is."""
        if not isinstance(operand, Node):
            return body(operand, frame)
        inner = frame.child(frame.variables.capture(uses.names), control=operand.origin)
        region = self.region(operand, lambda need: body(need.value, inner), inner, where)
        self.hold(region, uses, frame)
        return self._unit.add(region)

    def region(self, need: Node, body: Callable[[Node], Any], inner: Frame, where: Where) -> Expand:
        # It comes after all that it will add, so that nothing in it waits for it.
        self.order.enter(region := Expand(need, body, self.order), inner.prefix + NEVER, inner.guard, where)
        return region

    def guess(self, test: Node, branch: ir.If | ir.Choose, frame: Frame) -> Iterator[None]:
        """A branch is pending. `Speculating` starts its reads, yielding while its text is still to come."""
        return iter(())

    def read(self, name: str, variables: Variables) -> Any:
        operand = variables[name]
        if isinstance(operand, Growing):
            base = operand.base
            known = base.parts if isinstance(base, Gather) else base
            if isinstance(known, Node):
                whole = Compute(_extended, [base, *operand.added], self.order)
                operand = self._unit.add(whole)
            else:
                operand = self.gather([*known, *operand.added])
            variables[name] = operand
        return operand

    def bind(self, target: ir.Target, operand: Any, frame: Frame) -> None:
        if isinstance(target, str):
            frame.variables[target] = operand
            return
        count = len(target.targets)
        if isinstance(operand, Gather) and len(operand.parts) == count and target.star is None:
            parts = operand.parts
        else:
            whole = self.apply(operators.unpack, [operand, count, target.star], frame, target.where)
            parts = [self.apply(operators.index, [whole, i], frame, target.where) for i in range(count)]
        for inner, part in zip(target.targets, parts, strict=True):
            self.bind(inner, part, frame)

    def gather(self, parts: Sequence[Any], kind: Callable[[Any], Any] = list) -> Any:
        return self._unit.add(Gather(kind, parts, self.order)) if pending(parts) else kind(parts)

    def items(self, operand: Any, size: int, frame: Frame, where: Where) -> Any:
        """What a loop goes over, paid for at `size` a turn. Its items may still be nodes."""
        parts = operand.parts if isinstance(operand, Gather | Expand) else None
        return self.apply(_paid_items, [operand if parts is None else parts, size], frame, where)

    def _variable(self, expression: ir.Var, frame: Frame) -> Any:
        if type(operand := frame.variables[expression.name]) is Growing:
            operand = self.read(expression.name, frame.variables)
        if operand is UNBOUND or type(operand) is Merge:
            return self.apply(_bound, [operand, expression.name], frame, expression.where)
        return operand

    def _keep(self, expression: ir.Keep, frame: Frame) -> Any:
        projection = expression.projection
        operands = [self.lower(operand, frame) for operand in projection.operands]
        kept = self.apply(projection.function, operands, frame, projection.where)
        self._withhold(operands[0], frame)
        if isinstance(kept, Node):
            kept.origin = Narrowed([kept.origin])
        self._workspace.bindings.kept[expression.name + frame.suffix] = kept, frame.control
        self._workspace.trust.declare_fields(operands[1])
        return kept

    def _withhold(self, operand: Any, frame: Frame) -> None:
        # A loop's item is a plain value, and came from whatever the loop waited for.
        self._workspace.bindings.narrowed.append(
            operand.origin if isinstance(operand, Node) else frame.control
        )

    def _invocation(self, site: ir.Invoke, frame: Frame) -> Any:
        arguments = {}
        for name, argument in site.arguments.items():
            arguments[name] = self.lower(argument, frame)
        if site.kind == "model" and "fields" in arguments:
            self._withhold(arguments["value"], frame)
        for name in arguments if self._has_cluster else ():
            if not site.tool.policy.on_cluster or name in site.tool.resource_arguments:
                arguments[name] = self.here(arguments[name], frame, site.where)
        return self.invoke(site, arguments, frame)

    def invoke(self, site: ir.Invoke, arguments: dict[str, Any], frame: Frame) -> Any:
        after = pending([frame.variables[name] for name in site.after]) if site.after else []
        call = ToolCall(
            site.name + frame.suffix, site, arguments, after, frame.control, self.order, self._workspace
        )
        self.order.enter(call, frame.next_position(), frame.guard, site.where)
        call.hold_lanes()
        return self._workspace.add_call(call)

    def _let(self, expression: ir.Let, frame: Frame) -> Any:
        frame.variables[expression.name] = self.lower(expression.value, frame)
        result = self.lower(expression.body, frame)
        del frame.variables[expression.name]
        return result

    def _choice(self, choice: ir.Choose, frame: Frame) -> Any:
        def arm(taken: bool, inner: Frame) -> Any:
            return self.lower(choice.then if taken else choice.otherwise, inner)

        test = self.apply(operators.truth, [self.lower(choice.test, frame)], frame, choice.where)
        if isinstance(test, Node) and choice.uses.calls:
            list(self.guess(test, choice, frame))
        return self.when(test, arm, frame, choice.uses, choice.where)

    def _attempt(self, attempt: ir.Attempt, frame: Frame) -> Any:
        harmless = isinstance(attempt.default, ir.Const)
        return self._guarded(
            lambda inner: self.lower(attempt.body, inner),
            lambda error, inner: self.lower(attempt.default, inner),
            frame,
            None if harmless else (attempt.uses, attempt.where),
        )

    def _guarded(
        self, body: Callable[[Frame], Any], recover: Body, frame: Frame, site: tuple[ir.Uses, Where] | None
    ) -> Any:
        """`body`, or `recover` if that fails. Without a `site`, recovering cannot fail or call."""
        inside = frame.child(frame.variables)
        guard = inside.guard = Guard(frame.guard)
        operand = body(inside)
        if not isinstance(operand, Node):
            if not guard.unsettled:
                return operand
            known, operand = operand, Node()
            self._unit.finish(operand, known)
        # The value alone does not tell: `[1 for x in [f()]]` has one even if f() fails.
        guard.quiet = Node() if guard.unsettled else operand
        after = frame.child(frame.variables.capture(site[0].names if site else ()), control=operand.origin)

        def outcome(need: Node) -> Any:
            if not guard.failures:
                return need  # a failure from outside is not this guard's to handle
            failed = min(guard.failures)[1]
            if failed is not operand:
                assert isinstance(node.origin, list)
                node.origin.append(failed.origin)
                after.control = [after.control, failed.origin]
            return recover(failed.error, after)

        if site:
            node = self.region(operand, outcome, after, site[1])
            self.hold(node, site[0], frame)
        else:
            node = Expand(operand, outcome, self.order)
        self._unit.wait(node, [operand, guard.quiet], tolerant=True)
        return node

    def _comprehension(self, each: ir.Each, frame: Frame) -> Any:
        parts = self._clause(each, 0, frame)
        if not isinstance(parts, Node):
            return self.gather(parts)
        whole = Expand(parts, lambda need: self.gather(need.value), self.order)
        whole.parts = parts
        return self._unit.add(whole)

    def _clause(self, each: ir.Each, depth: int, frame: Frame) -> Any:
        """A list of the operands that this clause and those after it give, or a node for that list."""
        if not each.lazy:
            return self._run_clause(each, depth, frame)
        run = functools.partial(self._run_clause, each, depth)
        return self._guarded(run, lambda error, inner: [Failure(error)], frame, None)

    def _run_clause(self, each: ir.Each, depth: int, frame: Frame) -> Any:
        if depth == len(each.clauses):
            return [self.lower(each.element, frame)]
        target = each.clauses[depth].target
        operand = self.lower(each.clauses[depth].value, frame)

        def filtered(passed: bool, inner: Frame) -> Any:
            return self._clause(each, depth + 1, inner) if passed else []

        def looped(items: Sequence[Any], inner: Frame) -> Any:
            assert target is not None
            variables = inner.variables.capture(each.uses.names)
            chunks = []
            is_last = depth + 1 == len(each.clauses) and not each.lazy
            for turn, item in enumerate(items):
                if self.cost.exhausted:  # fail once, and not once a turn
                    return self.items(items, 1, inner, each.where)
                step = inner.child(variables, turn=turn)
                self.bind(target, item, step)
                chunks.append(
                    [self.lower(each.element, step)] if is_last else self._clause(each, depth + 1, step)
                )
            return (
                self._unit.add(Compute(_chained, chunks, self.order))
                if pending(chunks)
                else _chained(*chunks)
            )

        if target is None:
            test = self.apply(operators.truth, [operand], frame, each.where)
            return self.when(test, filtered, frame, each.uses, each.where)
        return self.when(
            self.items(operand, each.uses.size, frame, each.where), looped, frame, each.uses, each.where
        )


def _paid_items(cost: Cost, value: Any, size: int) -> Sequence[Any]:
    items = fields.items(value)
    cost.spend(len(items) * size * PER_STEP)
    return items


def appendable(cost: Cost, value: Any, name: str) -> Any:
    if not isinstance(value, list):
        raise TypeError(f"{name!r} is not a list but {fields.kind_of(value)}, so it has no append()")
    cost.spend(len(value) // 4)  # for the copy that reading it will make
    return value


def _bound(cost: Cost, value: Any, name: str) -> Any:
    if value is UNBOUND:
        raise NameError(f"{name!r} has no value, because the branch or loop that assigns it did not run")
    return value


def _chained(*chunks: list[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(chunks))


def _extended(base: list[Any], *added: Any) -> list[Any]:
    return [*base, *added]
