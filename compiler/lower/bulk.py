"""Runs the turns of a long loop that calls no tool directly, as one step of the plan.

Lowering gives each operation a position, and each change an entry in a log, so that any of them can wait.
Over a table of rows that costs far more than the operations do. Here the loop's body becomes closures over
values. All its changes to one object are one entry, and what it gives has the origins of all it read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from planstream.compiler import ir
from planstream.compiler.compute import fields, operators
from planstream.compiler.compute.copies import frozen, unshared
from planstream.compiler.compute.cost import PER_BULK_STEP
from planstream.compiler.compute.errors import UNCATCHABLE
from planstream.compiler.compute.functions import Failure
from planstream.compiler.kin import SEARCH, Kin, Kins
from planstream.compiler.runtime.frames import UNBOUND, bound
from planstream.compiler.runtime.guards import Guard, Position
from planstream.compiler.runtime.heap import Batch, Heap, NotYet
from planstream.compiler.runtime.nodes import pending
from planstream.compiler.runtime.views import Look, View, is_changeable
from planstream.scheduler.node import Origin
from planstream.workers.isolation import IMMUTABLE

FEWEST_TURNS = 100  # a shorter loop is lowered as usual, which keeps the origins of its values apart

Values: TypeAlias = dict[str, Any]  # by variable
Code: TypeAlias = Callable[[Values], Any]
Jump: TypeAlias = tuple[ir.Exit, Any]


class _Unfit(Exception):
    """The loop holds something that needs a node of its own, such as a call."""


class Bulk:
    """The body of one loop as closures, which see the heap from one position.

    Attributes:
        names: The variables that it reads.
    """

    def __init__(self, heap: Heap) -> None:
        self.names: list[str] = []
        self._heap, self._cost = heap, heap.cost
        self._kins: list[tuple[Kin | None, int]] = []  # of all that it looks into, and how deep
        self._changes = False
        self._position: Position = ()
        self._view = View(heap, ())
        self._heeded: set[int] = set()
        self._batch: Batch

    def _begin(self, view: View, position: Position) -> None:
        self._view, self._position, self._heeded = view, position, set()
        for kin, depth in self._kins:
            for log in self._heap.logs_of_kin(kin, depth):
                view.heed(log)

    def _current(self, value: Any) -> Any:
        """What a value holds now, one level down."""
        if (log := self._heap.logs.get(id(value))) is None:
            return value
        if id(value) not in self._heeded:
            self._view.heed(log)
            self._heeded.add(id(value))
        return log.contents_at(self._position)

    def _looking(self, function: Callable[..., Any], kins: Kins, depth: int) -> Callable[[list[Any]], Any]:
        """As `Look`, which it leaves out where only the top level of each value is seen."""
        self._kins += [(kin, depth) for kin in kins]
        cost, logs, no_kins = self._cost, self._heap.logs, [None] * len(kins)

        def look(values: list[Any]) -> Any:
            if not (depth and logs) or IMMUTABLE.issuperset(map(type, values)):
                return function(cost, *values)
            if depth == 1 or (depth == SEARCH.depth and type(values[0]) in IMMUTABLE):
                if logs.keys().isdisjoint(map(id, values)):
                    return function(cost, *values)
                result = function(cost, *(seen := list(map(self._current, values))))
                return next((v for v, held in zip(values, seen, strict=True) if held is result), result)
            view = View(self._heap, self._position)
            result = Look(self._heap, self._position, function, no_kins, depth)(view, values)
            self._view.origins += view.origins
            return result

        return look

    def _expression(self, expression: ir.Expr) -> Code:
        match expression:
            case ir.Const(value):
                return (lambda _: value) if type(value) in IMMUTABLE else lambda _: unshared(value)
            case ir.Var(name):
                self.names += [name] * (name not in self.names)
                return lambda values: bound(self._cost, values.get(name, UNBOUND), name)
            case ir.Apply(function, operands):
                look = self._looking(function, [operand.kin for operand in operands], expression.depth)
                parts = list(map(self._expression, operands))
                return lambda values: look([part(values) for part in parts])
            case ir.Collect(items, kind):
                parts = list(map(self._expression, items))
                return lambda values: kind([part(values) for part in parts])
            case ir.Change():
                return self._change(expression)
            case ir.Let(name, value, body):
                give, rest = self._assignment([name], value), self._expression(body)
                return lambda values: give(values) or rest(values)
            case ir.Named(name, value):
                give = self._assignment([name], value)
                return lambda values: give(values) or values[name]
            case ir.Choose():
                test = self._test(expression.test)
                then, otherwise = self._expression(expression.then), self._expression(expression.otherwise)
                return lambda values: then(values) if test(values) else otherwise(values)
            case ir.Each():
                source, fill = self._items(expression.clauses[0].value), self._filling(expression, 0)
                return lambda values: fill(source(values), values)
            case ir.Inline():
                return self._inline(expression)
        raise _Unfit

    def _test(self, test: ir.Expr) -> Code:
        value, truth = self._expression(test), self._looking(operators.truth, [test.kin], 1)
        return lambda values: truth([value(values)])

    def _items(self, source: ir.Expr) -> Code:
        value = self._expression(source)
        self._kins.append((source.kin, 1))
        return lambda values: fields.items(self._current(value(values)))

    def _change(self, change: ir.Change) -> Code:
        self._changes = True
        self._kins.append((change.operands[0].kin, 1))
        parts = list(map(self._expression, change.operands))
        copies = [self._looking(frozen, [given.kin, None], change.depth) for given in change.operands[1:]]

        def make(values: Values) -> Any:
            target, *arguments = [part(values) for part in parts]
            if not is_changeable(target, change):
                return change.function(self._cost, target, *arguments)
            if change.depth:
                arguments = [copy([one, change.depth]) for copy, one in zip(copies, arguments, strict=True)]
            log = self._heap.log_of(target)
            self._current(target)  # which waits for its earlier changes
            result = self._batch.change(log, change.function, arguments)
            return target if change.is_update else result

        return make

    def _binding(self, target: ir.Target) -> Callable[[Values, Any], None]:
        if isinstance(target, str):
            return lambda values, value: values.__setitem__(target, value)
        if isinstance(target, ir.Store):
            store = self._change(target.change)

            def put(values: Values, value: Any) -> None:
                values[target.name] = value
                store(values)

            return put
        unpack = self._looking(operators.unpack, [target.kin, None, None], 1)
        parts = list(map(self._binding, target.targets))

        def spread(values: Values, value: Any) -> None:
            for bind, part in zip(parts, unpack([value, len(parts), target.star]), strict=True):
                bind(values, part)

        return spread

    def _assignment(self, targets: Iterable[ir.Target], source: ir.Expr) -> Code:
        compute, bindings = self._expression(source), list(map(self._binding, targets))

        def assign(values: Values) -> None:
            value = compute(values)
            for bind in bindings:
                bind(values, value)

        return assign

    def _filling(self, each: ir.Each, depth: int) -> Callable[[Sequence[Any], Values], list[Any]]:
        """What a comprehension gives from this `for` on, once that has its items."""
        loop = self._clause(each, depth)

        def fill(items: Sequence[Any], values: Values) -> list[Any]:
            found: list[Any] = []
            try:
                loop(items, values, found)
            except Exception as error:
                if not each.lazy or isinstance(error, (NotYet, *UNCATCHABLE)):
                    raise
                found.append(Failure(error))
            return found

        return fill

    def _clause(self, each: ir.Each, depth: int) -> Callable[[Any, Values, list[Any]], None]:
        """It takes the clause's items, or the outcome of its test."""
        target, following = each.clauses[depth].target, each.clauses[depth + 1 : depth + 2]
        if following:
            source = (self._test if following[0].target is None else self._items)(following[0].value)
            then = self._clause(each, depth + 1)
        else:
            source, then = self._expression(each.element), lambda value, _, found: found.append(value)
        if target is None:
            return lambda passed, values, found: then(source(values), values, found) if passed else None
        bind, price = self._binding(target), each.uses.size * PER_BULK_STEP

        def loop(items: Sequence[Any], values: Values, found: list[Any]) -> None:
            for item in items:
                self._cost.spend(price)
                bind(values, item)
                then(source(values), values, found)

        return loop

    def _inline(self, call: ir.Inline) -> Code:
        arguments = {name: self._expression(value) for name, value in call.arguments.items()}
        body = self._block(call.body)

        def run(values: Values) -> Any:
            given = {name: argument(values) for name, argument in arguments.items()}
            jump = body(values | given)
            return jump and jump[1]

        return run

    def _block(self, block: ir.Block) -> Callable[[Values], Jump | None]:
        statements = list(map(self._statement, block.statements))

        def run(values: Values) -> Any:
            for statement in statements:
                if jump := statement(values):
                    return jump
            return None

        return run

    def _statement(self, statement: ir.Statement) -> Code:
        """Its code gives the jump that it makes, if any."""
        match statement:
            case ir.Assign(targets, value):
                return self._assignment(targets, value)
            case ir.If():
                test = self._test(statement.test)
                body, otherwise = self._block(statement.body), self._block(statement.otherwise)
                return lambda values: body(values) if test(values) else otherwise(values)
            case ir.Rest():
                return self._block(statement.body)
            case ir.Jump(exit, returned):
                result = self._expression(returned) if returned else lambda _: None
                return lambda values: (exit, result(values))
            case ir.For() if not statement.uses.may_change_items(statement.items):
                return self._loop(statement)
        raise _Unfit

    def _loop(self, loop: ir.For) -> Code:
        items, turn, otherwise = self._items(loop.items), self._turn(loop), self._block(loop.otherwise)

        def run(values: Values) -> Jump | None:
            for item in items(values):
                if (jump := turn(values, item)) and jump[0] is not ir.Exit.CONTINUE:
                    return None if jump[0] is ir.Exit.BREAK else jump
            return otherwise(values)

        return run

    def _turn(self, loop: ir.For) -> Callable[[Values, Any], Jump | None]:
        bind, body = self._binding(loop.target), self._block(loop.body)

        def turn(values: Values, item: Any) -> Jump | None:
            self._cost.spend((loop.uses.size + 1) * PER_BULK_STEP)
            bind(values, item)
            return body(values)

        return turn


def is_long(items: Sequence[Any]) -> bool:
    """Items that are nodes are left to the usual lowering, in which each waits only for its own."""
    return len(items) >= FEWEST_TURNS and not pending(items)


class BulkComprehension(Bulk):
    """A `Look` at the variables of a comprehension, which gives its items."""

    def __init__(
        self, heap: Heap, position: Position, each: ir.Each, depth: int, items: Sequence[Any]
    ) -> None:
        super().__init__(heap)
        self._at, self._source, self._fill = position, items, self._filling(each, depth)

    @classmethod
    def of(
        cls, heap: Heap, position: Position, each: ir.Each, depth: int, items: Sequence[Any]
    ) -> BulkComprehension | None:
        try:
            made = cls(heap, position, each, depth, items) if is_long(items) else None
        except _Unfit:
            return None
        return None if made is None or made._changes or each.uses.assigned else made

    def view(self) -> View:
        return View(self._heap, self._at)

    def __call__(self, view: View, values: Sequence[Any]) -> list[Any]:
        self._begin(view, self._at)
        return self._fill(self._source, dict(zip(self.names, values, strict=True)))


class BulkLoop(Bulk):
    """The turns of a `for` statement that no jump leaves."""

    def __init__(self, heap: Heap, loop: ir.For) -> None:
        super().__init__(heap)
        self._take = self._turn(loop)

    @classmethod
    def of(cls, heap: Heap, loop: ir.For, items: Sequence[Any]) -> BulkLoop | None:
        try:
            return cls(heap, loop) if is_long(items) else None
        except _Unfit:
            return None

    def run(
        self, items: Sequence[Any], values: Values, position: Position, guard: Guard, origins: list[Origin]
    ) -> tuple[int, Exception | None]:
        """Take turns until one raises, of which nothing is kept. Gives how many were taken, and that error.

        `values` is brought up to date, and `origins` gains those of the changes that were seen.
        """
        view = View(self._heap, after := (*position, 0))
        self._batch = batch = Batch(self._heap, position, guard)
        taken, before, error = 0, values.copy(), None
        try:
            self._begin(view, after)
            for item in items:
                self._take(values, item)
                taken, before = taken + 1, values.copy()
                batch.keep()
        except Exception as raised:
            error = raised
            values.clear()
            values.update(before)
        origins += {id(origin): origin for origin in view.origins}.values()
        batch.close(origins)
        return taken, error
