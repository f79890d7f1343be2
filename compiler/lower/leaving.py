"""Leaves the next plan the variables that Python would have when this one is over.

The heap ends with its plan. So each variable is given its value with all changes made, in copies that share
their parts just as the objects did, and with the origins of those changes.
"""

from collections.abc import Collection

from planstream.compiler.check.symbols import Symbols
from planstream.compiler.compute.cost import Cost
from planstream.compiler.compute.errors import Unsupported
from planstream.compiler.kin import DEEP
from planstream.compiler.lower.jumps import Ending
from planstream.compiler.lower.operations import Operations
from planstream.compiler.runtime.bindings import Bindings
from planstream.compiler.runtime.frames import UNBOUND, operands_at
from planstream.compiler.runtime.guards import NEVER, Trail
from planstream.compiler.runtime.heap import NotYet
from planstream.compiler.runtime.nodes import has_value, value_of
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.runtime.views import View
from planstream.compiler.shapes import after_changes, shape_of_value
from planstream.scheduler.node import Node


def rewind(bindings: Bindings, ending: Ending, trail: Trail, operations: Operations) -> None:
    """Undo what the text after an early ending assigned, and keep what the blocks around it did."""
    assert ending.statement.rewind is not None
    reshaped = ending.statement.rewind()
    for name, operand in operands_at(trail, operations.order.ended_at).items():
        if operand is not bindings.variables[name] and "%" not in name:
            if operand is not UNBOUND and has_value(operand) and ending.control is not None:
                origin = operand.origin if isinstance(operand, Node) else None
                operand = operations.finished(value_of(operand), [ending.control, origin])
            bindings.variables[name] = operand
            reshaped.add(name)
    for name in sorted(reshaped):
        if name in bindings.definitions or "%" in name:
            bindings.shapes.pop(name, None)
        else:
            bindings.shapes[name] = shape_of_value(value_of(bindings.variables[name]))


def settle(bindings: Bindings, symbols: Symbols, operations: Operations, unfinished: Collection[str]) -> None:
    """Make the changes, and drop each variable that has no value, or whose changes were not all made."""
    heap, variables, position = operations.heap, bindings.variables, operations.order.ended_at
    heap.cost = Cost()  # the plan may have spent its own
    kins = {name: symbols.kinship.of(name) for name in bindings.shapes} if heap.is_used else {}
    shared = View(heap, position)
    for name in list(bindings.shapes):
        operand = variables[name]
        if not has_value(operand) or value_of(operand) is UNBOUND or name in unfinished:
            bindings.drop(name)
        elif heap.is_used:
            own = View(heap, position)
            try:
                own.of(value_of(operand), kins[name], DEEP)
                value = shared.of(value_of(operand), None, DEEP)
            except (NotYet, Unsupported, RecursionError):
                bindings.drop(name)
                continue
            origins = [operand.origin, *own.origins] if isinstance(operand, Node) else own.origins
            if own.origins or value is not value_of(operand):
                variables[name] = operations.finished(value, origins) if origins else value
                bindings.shapes[name] = after_changes(bindings.shapes[name])
    for name in variables.keys() - bindings.shapes.keys():
        del variables[name]


def mark_decided(bindings: Bindings, symbols: Symbols, operations: Operations, trust: Trust) -> None:
    """An exit that untrusted text could take decides each variable that the text after it touches."""
    order = operations.order
    if (since := order.exits.first_untrusted(order.root, trust)) is not None:
        for name in symbols.touched(since):
            origin = operand.origin if isinstance(operand := bindings.variables[name], Node) else None
            conditions = order.exits.conditions(NEVER, order.root)
            bindings.variables[name] = operations.finished(value_of(operand), [origin, conditions])
