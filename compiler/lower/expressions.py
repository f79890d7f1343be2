"""Turns checked expressions into nodes.

Lowering is evaluation with holes. Where every operand is a value, the result is worked out at
once; where one is a node, the result is a node. `when` does the same for control flow.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, assert_never

from planstream.compiler import ir
from planstream.compiler.compute import operators
from planstream.compiler.compute.copies import unshared
from planstream.compiler.compute.functions import Failure
from planstream.compiler.lower.bulk import BulkComprehension
from planstream.compiler.lower.operations import Operations
from planstream.compiler.runtime.clock import Tick
from planstream.compiler.runtime.frames import Frame, Variables
from planstream.compiler.runtime.guards import NEVER, Guard
from planstream.compiler.runtime.nodes import Compute, Expand, Gather, Narrowed, pending
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.trust import Unsettled
from planstream.compiler.source import Where
from planstream.scheduler.node import Node
from planstream.workers.isolation import IMMUTABLE

Body = Callable[[Any, Frame], Any]


class Lowering(Operations):
    """The evaluator that turns checked expressions into values where it can, and into nodes where it must
    wait.

    Attributes:
        inline: Lowers a call of one of the plan's own functions. Whoever lowers statements provides it.
    """

    inline: Callable[[ir.Inline, Frame], Any]

    def lower(self, expression: ir.Expr, frame: Frame) -> Any:
        # The commonest forms come first, and are told apart without `match`, which costs five times as much.
        if isinstance(expression, ir.Const):
            value = expression.value  # each time that Python comes to `[]`, that is a new list
            return value if type(value) in IMMUTABLE else unshared(value)
        if isinstance(expression, ir.Var):
            return self.variable(expression, frame)
        if isinstance(expression, ir.Invoke):
            return self._invocation(expression, frame)
        match expression:
            case ir.Apply():
                operands = [self.lower(operand, frame) for operand in expression.operands]
                return self.applied(expression, operands, frame)
            case ir.Collect():
                return self.gather([self.lower(item, frame) for item in expression.items], expression.kind)
            case ir.Change():
                operands = [self.lower(operand, frame) for operand in expression.operands]
                return self.change(expression, operands, frame)
            case ir.Keep():
                return self._keep(expression, frame)
            case ir.Let():
                return self._let(expression.name, self.lower(expression.value, frame), expression.body, frame)
            case ir.Named():
                frame.assign(expression.name, operand := self.lower(expression.value, frame))
                return operand
            case ir.Choose():
                return self._choice(expression, frame)
            case ir.Attempt():
                return self._attempt(expression, frame)
            case ir.Each():
                return self._comprehension(expression, frame)
            case ir.Inline():
                return self.inline(expression, frame)
            case ir.Clock():
                return self.tick(expression, frame)
            case _:
                assert_never(expression)

    def test(self, expression: ir.Expr, frame: Frame, where: Where) -> Any:
        return self.truth(self.lower(expression, frame), expression.kin, frame, where)

    def when(self, operand: Any, body: Body, frame: Frame, uses: ir.Uses, where: Where) -> Any:
        """`body(value, frame)`, now if the operand is a value, or else once it is."""
        if not isinstance(operand, Node):
            return body(operand, frame)
        inner = frame.child(frame.variables.capture(uses), control=operand.origin)
        region = self._expansion(operand, lambda need: body(need.value, inner), inner, where)
        self.hold(region, uses, inner)
        self._unit.add(region)
        for name in uses.assigned:  # by `:=`
            frame.assign(name, self.merged(name, region, inner.variables))
        return region

    def guess(self, test: Node, branch: ir.If | ir.Choose, frame: Frame) -> Iterator[None]:
        """A branch is pending. `Speculating` starts its reads, yielding while its text is still to come."""
        return iter(())

    def bind(self, target: ir.Target, operand: Any, frame: Frame) -> None:
        if isinstance(target, str):
            frame.assign(target, operand)
        elif isinstance(target, ir.Store):
            self._let(target.name, operand, target.change, frame)
        elif isinstance(target, ir.Unpack):
            for inner, part in zip(target.targets, self._unpacked(target, operand, frame), strict=True):
                self.bind(inner, part, frame)
        else:
            assert_never(target)

    def invoke(self, site: ir.Invoke, arguments: dict[str, Any], frame: Frame) -> Any:
        call = ToolCall(site.name + frame.suffix, site, arguments, frame, self.order, self._workspace)
        self.order.enter(call, frame.next_position(), frame.guard, site.where)
        call.hold_lanes()
        for stage in self.order.stages.adding:
            stage.add(call)
        return self._workspace.add_call(call)

    def tick(self, clock: ir.Clock, frame: Frame) -> Any:
        seconds = 0 if clock.seconds is None else self.lower(clock.seconds, frame)
        node = Tick(clock, frame, seconds, self.order, self._workspace, self.cost)
        self.order.track_everything()
        self.order.enter(node, frame.next_position(), frame.guard, clock.where)
        self.order.hold(node, writes=() if clock.seconds is None else (None,))
        return self._unit.add(node)

    def _expansion(self, need: Node, body: Callable[[Node], Any], inner: Frame, where: Where) -> Expand:
        # It comes after all that it will add, so that nothing in it waits for it.
        self.order.enter(region := Expand(need, body, self.order), inner.prefix + NEVER, inner.guard, where)
        return region

    def _unpacked(self, target: ir.Unpack, operand: Any, frame: Frame) -> Sequence[Any]:
        count, where = len(target.targets), target.where
        parts = self.parts(operand, target.kin, frame) if isinstance(operand, Gather) else None
        if parts is not None and len(parts) == count and target.star is None:
            return list(parts)
        kins = [target.kin, None, None]
        whole = self.look(operators.unpack, [operand, count, target.star], kins, 1, frame, where)
        return [self.apply(operators.index, [whole, i], frame, where) for i in range(count)]

    def _keep(self, expression: ir.Keep, frame: Frame) -> Any:
        projection = expression.projection
        source, tree = (self.lower(operand, frame) for operand in projection.operands)
        source = self.export(source, projection.operands[0].kin, frame, projection.where)
        kept = self.apply(projection.function, [source, tree], frame, projection.where)
        self.withhold(source, frame)
        if isinstance(kept, Node):
            kept.origin = Narrowed([kept.origin])
        self._workspace.bindings.kept[expression.name + frame.suffix] = kept, frame.control
        self._workspace.trust.declare_fields(tree)
        return kept

    def _invocation(self, site: ir.Invoke, frame: Frame) -> Any:
        arguments = {}
        for name, argument in site.arguments.items():
            arguments[name] = self.lower(argument, frame)
        for name, argument in site.arguments.items() if self.heap.is_used else ():
            arguments[name] = self.export(arguments[name], argument.kin, frame, site.where)
        if site.kind == "model" and "fields" in arguments:
            self.withhold(arguments["value"], frame)
        for name in arguments if self._has_cluster else ():
            if not site.tool.policy.on_cluster or name in site.tool.resource_arguments:
                arguments[name] = self.here(arguments[name], frame, site.where)
        return self.invoke(site, arguments, frame)

    def _let(self, name: str, operand: Any, body: ir.Expr, frame: Frame) -> Any:
        frame.variables[name] = operand
        result = self.lower(body, frame)
        del frame.variables[name]
        return result

    def _choice(self, choice: ir.Choose, frame: Frame) -> Any:
        def arm(taken: bool, inner: Frame) -> Any:
            return self.lower(choice.then if taken else choice.otherwise, inner)

        test = self.test(choice.test, frame, choice.where)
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
        tried = Unsettled([operand.origin])
        after = frame.child(frame.variables.capture(site[0]) if site else Variables(), control=tried)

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
            node = self._expansion(operand, outcome, after, site[1])
            self.hold(node, site[0], after)
        else:
            node = Expand(operand, outcome, self.order)
        assert isinstance(node.origin, list)
        node.origin[0] = tried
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
        source = each.clauses[depth].value
        operand = self.lower(source, frame)

        def filtered(passed: bool, inner: Frame) -> Any:
            return self._clause(each, depth + 1, inner) if passed else []

        def looped(items: Sequence[Any], inner: Frame) -> Any:
            assert target is not None
            if self.allows_bulk and (
                bulk := BulkComprehension.of(self.heap, self.now(inner), each, depth, items)
            ):
                return self.act(bulk, [inner.variables[name] for name in bulk.names], inner, each.where)
            if isinstance(paid := self.pay(items, each.uses.size, inner, each.where), Node):
                return paid  # it has failed
            variables, start = inner.variables.capture(each.uses), self.now(inner)
            chunks = []
            is_last = depth + 1 == len(each.clauses) and not each.lazy
            for turn, item in enumerate(items):
                if self.cost.exhausted:  # fail once, and not once a turn
                    return self.pay(items, 1, inner, each.where)
                step = self.turn(inner, variables, turn, item, start)
                self.bind(target, item, step)
                chunks.append(
                    [self.lower(each.element, step)] if is_last else self._clause(each, depth + 1, step)
                )
            for name in each.uses.assigned:  # by `:=`
                inner.assign(name, variables[name])
            return (
                self._unit.add(Compute(_chained, chunks, self.order))
                if pending(chunks)
                else _chained(*chunks)
            )

        if target is None:
            test = self.truth(operand, source.kin, frame, each.where)
            return self.when(test, filtered, frame, each.uses, each.where)
        return self.when(
            self.items(operand, source.kin, frame, each.where),
            looped,
            frame,
            each.uses,
            each.where,
        )


def _chained(*chunks: list[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(chunks))
