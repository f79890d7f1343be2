"""Turns checked statements into nodes as they arrive. `regions` says how one of them waits."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Any, assert_never

from planstream.compiler import ir
from planstream.compiler.compute.cost import Cost, check_exportable
from planstream.compiler.compute.errors import throw
from planstream.compiler.compute.operators import concatenate
from planstream.compiler.lower.expressions import Lowering
from planstream.compiler.lower.jumps import Ending, Returned, jump_of
from planstream.compiler.lower.loops import Loops
from planstream.compiler.lower.regions import Regions, Walker, known, whole_text
from planstream.compiler.lower.tries import Tries
from planstream.compiler.runtime.frames import Frame, Variables
from planstream.compiler.runtime.guards import NEVER, Position, Trail
from planstream.compiler.runtime.nodes import Expand
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.source import Where
from planstream.scheduler.node import Node


class Blocks:
    """The walker that goes through a plan's blocks and lowers each statement as it arrives."""

    def __init__(self, lowering: Lowering, workspace: Workspace, root: ir.Block, frame: Frame) -> None:
        self.ending: Ending | None = None
        self._lowering = lowering
        self._order = lowering.order
        self._unit = workspace.driver.unit
        self._regions = Regions(lowering, self._unit)
        self._loops = Loops(lowering, self._regions, self._block, workspace)
        self._tries = Tries(lowering, self._regions, self._block, self._unit)
        self._trail: Trail = []
        self._trail_start: Position = ()
        self._frame = frame
        self._walker = self._top_level(root, frame)
        lowering.inline = self._inline

    def resume(self) -> None:
        """Lower whatever has arrived since the last time."""
        self._regions.resume()
        next(self._walker, None)

    def lower_last(self, expression: ir.Expr) -> Any:
        """The operand of an expression that follows all the plan's statements."""
        return self._lowering.lower(expression, self._frame)

    def answer_with(self, texts: list[Any], where: Where) -> None:
        """End the plan with these operands, joined, unless it has ended earlier."""
        answer = self._lowering.apply(concatenate, texts, self._frame, where)
        self._reach(Ending(ir.End("answer", [], where), [("", answer)]), self._frame)

    def abandon(self) -> None:
        """Give up on the open blocks, because the rest of their text will never come."""
        self._regions.abandon()
        self._walker = iter(())

    @property
    def trail(self) -> Trail:
        """What has been assigned since the start of the first statement that could end the plan early."""
        return [step for step in self._trail if step[0] > self._trail_start]

    def _top_level(self, root: ir.Block, frame: Frame) -> Iterator[None]:
        frame.guard.trails = (self._trail,)
        while root.statements or not root.closed:
            arrived, root.statements = root.statements, []  # each runs once, so none is kept
            for statement in arrived:
                yield from self._statement(statement, frame)
                if not (self.ending or self._lowering.may_end):
                    self._trail.clear()
                    self._trail_start = (frame.count + 0.5,)
            if not arrived:
                yield
        if not (self.ending and self.ending.statement.rewind) and not self._lowering.may_end:
            frame.guard.trails = ()

    def _block(self, block: ir.Block, frame: Frame) -> Iterator[None]:
        done = 0
        while done < len(block.statements) or not block.closed:
            if done == len(block.statements):
                yield
            else:
                done += 1
                yield from self._statement(block.statements[done - 1], frame)

    def _statement(self, statement: ir.Statement, frame: Frame) -> Iterator[None]:
        if self._order.ended_at is not NEVER and (*frame.prefix, frame.count + 1) > self._order.ended_at:
            return
        lowering = self._lowering
        match statement:
            case ir.Assign():
                operand = lowering.lower(statement.value, frame)
                for target in statement.targets:
                    lowering.bind(target, operand, frame)
            case ir.End():
                self._end(statement, frame)
            case ir.If():
                yield from self._branch(statement, frame)
            case ir.For():
                yield from self._loops.for_loop(statement, frame)
            case ir.While():
                yield from self._loops.while_loop(statement, frame)
            case ir.Try():
                yield from self._regions.apart(statement, lambda inner: self._try(statement, inner), frame)
            case ir.Rest():
                yield from self._regions.apart(statement, lambda inner: self._rest(statement, inner), frame)
            case ir.Jump(exit, value):
                frame.assign(ir.JUMP, exit if value is None else Returned(lowering.lower(value, frame)))
            case ir.Raise(error, where):
                failure = lowering.apply(throw, [lowering.lower(error, frame)], frame, where)
                self._order.hold(failure, writes=(None,))  # so that no later call starts
            case _:
                assert_never(statement)
        if isinstance(statement, (ir.For, ir.While, ir.Try)) and not statement.uses.exits:
            frame.variables.pop(ir.JUMP, None)  # any jump in it has landed

    def _branch(self, statement: ir.If, frame: Frame) -> Iterator[None]:
        def walk(inner: Frame) -> Walker:
            taken = yield from known(test, inner)
            yield from self._block(statement.body if taken else statement.otherwise, inner)

        test = self._lowering.test(statement.test, frame, statement.where)
        if isinstance(test, Node):
            guesses = self._lowering.guess(test, statement, copy(frame))
            yield from self._regions.apart(statement, walk, frame, guesses)
        else:
            yield from self._block(statement.body if test else statement.otherwise, frame)
            yield from whole_text(statement)

    def _rest(self, statement: ir.Rest, frame: Frame) -> Walker:
        if (yield from jump_of(frame)) is None:
            frame.variables[ir.JUMP] = None
            yield from self._block(statement.body, frame)

    def _try(self, statement: ir.Try, frame: Frame) -> Walker:
        yield from self._tries.walk(statement, frame)
        if statement.is_outermost and statement.uses.ends:
            jump = yield from jump_of(frame)
            if isinstance(jump, Ending):
                self._reach(jump, frame)

    def _inline(self, call: ir.Inline, frame: Frame) -> Any:
        arguments = {name: self._lowering.lower(value, frame) for name, value in call.arguments.items()}
        inner = frame.child(Variables(frame.variables))
        inner.items = (*frame.items, call.text)
        inner.variables.update({**arguments, ir.JUMP: None})
        for _ in self._block(call.body, inner):
            raise AssertionError("the text of a function is whole before it is called")
        if isinstance(jump := inner.variables[ir.JUMP], Node):
            return self._unit.add(Expand(jump, lambda need: _result(need.value), self._order))
        return _result(jump)

    def _end(self, statement: ir.End, frame: Frame) -> None:
        lowering, values = self._lowering, []
        for label, expression in statement.values:
            operand = lowering.lower(expression, frame)
            operand = lowering.export(operand, expression.kin, frame, statement.where)
            if not isinstance(operand, ToolCall) or operand.callee.policy.on_cluster:
                operand = lowering.apply(_exported, [operand], frame, statement.where)
            values.append((label, operand))
        if statement.is_jump:
            frame.assign(ir.JUMP, Ending(statement, values))
        else:
            self._reach(Ending(statement, values), frame)

    def _reach(self, ending: Ending, frame: Frame) -> None:
        if (position := frame.next_position()) < self._order.ended_at:
            ending.control = frame.control
            self.ending = ending
            self._order.end_at(position)


def _result(jump: Any) -> Any:
    return jump.operand if isinstance(jump, Returned) else None


def _exported(cost: Cost, value: Any) -> Any:
    check_exportable(value)
    return value
