"""Checks a plan without running it, and draws its calls as a Mermaid flowchart."""

from collections.abc import Mapping
from typing import Any, assert_never

from planstream.compiler import ir
from planstream.compiler.catalog import Catalog
from planstream.compiler.check.parser import Parser
from planstream.compiler.check.symbols import Namer, Symbols
from planstream.compiler.read.prose import Dialect
from planstream.compiler.runtime.bindings import shapes_of_inputs

Sources = frozenset[int]  # the boxes that a value comes from


class Outline:
    """The flowchart of a plan, with one box for each call in the text.

    A call in a loop is one box, however often it runs.
    """

    def __init__(
        self, text: str, catalog: Catalog, inputs: Mapping[str, Any], dialect: Dialect = "auto"
    ) -> None:
        parser = Parser(Symbols(catalog, shapes_of_inputs(inputs), Namer()), dialect)
        for _ in (*parser.feed(text), *parser.close()):
            pass
        self.has_steps = parser.begun
        self.calls = 0
        self._lines = ["flowchart TD"]
        self._variables: dict[str, Sources] = {}
        self._returned = Sources()  # by the function that is being drawn
        self._loops = 0
        self._boxes = 0
        self._block(parser.root, Sources())

    def mermaid(self) -> str:
        return "\n".join(self._lines)

    def _box(self, label: str, brackets: tuple[str, str], inputs: Sources, control: Sources) -> Sources:
        box = self._boxes = self._boxes + 1
        text = "".join(c if c.isalnum() or c in " _=().,:" else f"#{ord(c)};" for c in label)
        self._lines.append(f'    n{box}{brackets[0]}"{text}"{brackets[1]}')
        self._lines += [f"    n{source} --> n{box}" for source in sorted(inputs)]
        self._lines += [f"    n{source} -.-> n{box}" for source in sorted(control - inputs)]
        return Sources([box])

    def _block(self, block: ir.Block, control: Sources) -> None:
        for statement in block.statements:
            match statement:
                case ir.Assign(targets, value):
                    sources = self._expression(value, control)
                    for target in targets:
                        self._bind(target, sources or control)
                case ir.End(kind, values):
                    inputs = Sources().union(*(self._expression(value, control) for _, value in values))
                    self._box(kind, ("([", "])"), inputs, control)
                case ir.If(test=test):
                    arms = [statement.body, statement.otherwise]
                    self._arms(arms, statement.uses, control | self._expression(test, control))
                case ir.For() | ir.While():
                    self._loop(statement, control)
                case ir.Try():
                    self._try(statement, control)
                case ir.Rest():
                    self._block(statement.body, control | self._variables.get(ir.JUMP, Sources()))
                case ir.Jump(_, value):
                    sources = self._expression(value, control) if value else Sources()
                    self._returned |= sources
                    self._bind(ir.JUMP, control)
                case ir.Raise(error):
                    self._expression(error, control)
                case _:
                    assert_never(statement)

    def _loop(self, statement: ir.For | ir.While, control: Sources) -> None:
        sources = Sources()
        if isinstance(statement, ir.For):
            sources = self._expression(statement.items, control)
            self._bind(statement.target, sources)
        self._loops += 1
        if isinstance(statement, ir.While):
            sources = self._expression(statement.test, control)
        self._arms([statement.body, ir.Block()], statement.uses, control | sources)
        self._loops -= 1
        self._arms([statement.otherwise, ir.Block()], statement.uses, control | sources)

    def _try(self, statement: ir.Try, control: Sources) -> None:
        first = self._boxes + 1
        self._block(statement.body, control)
        arms = [statement.otherwise, *(handler.body for handler in statement.handlers)]
        self._arms(arms, statement.uses, control | Sources(range(first, self._boxes + 1)))
        self._block(statement.final, control)

    def _arms(self, arms: list[ir.Block], uses: ir.Uses, control: Sources) -> None:
        before = {name: self._variables.get(name, Sources()) for name in uses.assigned}
        after = dict.fromkeys(before, Sources())
        for arm in arms:
            self._variables.update(before)
            self._block(arm, control)
            after = {name: sources | self._variables[name] for name, sources in after.items()}
        self._variables.update(after)

    def _bind(self, target: ir.Target, sources: Sources) -> None:
        if isinstance(target, str):
            self._variables[target] = sources
        elif isinstance(target, ir.Store):
            self._variables[target.name] = sources
            self._expression(target.change, Sources())
        else:
            for part in target.targets:
                self._bind(part, sources)

    def _expression(self, expression: ir.Expr, control: Sources) -> Sources:
        def of(*parts: ir.Expr, under: Sources = control) -> Sources:
            return Sources().union(*(self._expression(part, under) for part in parts))

        match expression:
            case ir.Var(name):
                return self._variables.get(name, Sources())
            case ir.Apply(_, parts) | ir.Collect(parts):
                return of(*parts)
            case ir.Change(_, parts):
                sources = of(*parts)
                if isinstance(parts[0], ir.Var):
                    self._bind(parts[0].name, sources)
                return sources
            case ir.Clock(seconds=seconds):
                return of(seconds) if seconds else Sources()
            case ir.Inline():
                return self._function(expression, control)
            case ir.Keep(_, projection):
                return of(projection)
            case ir.Invoke():
                return self._call(expression, of(*expression.arguments.values()), control)
            case ir.Let(name, value, body):
                self._bind(name, of(value))
                return of(body)
            case ir.Named(name, value):
                self._bind(name, sources := of(value))
                return sources
            case ir.Choose(test, then, otherwise):
                return (decided := of(test)) | of(then, otherwise, under=control | decided)
            case ir.Attempt(body, default):
                return (tried := of(body)) | of(default, under=control | tried)
            case ir.Each():
                return self._comprehension(expression, control)
            case ir.Const():
                return Sources()
            case _:
                assert_never(expression)

    def _function(self, call: ir.Inline, control: Sources) -> Sources:
        for name, argument in call.arguments.items():
            self._bind(name, self._expression(argument, control))
        outer, self._returned = self._returned, Sources()
        self._block(call.body, control)
        returned, self._returned = self._returned, outer
        return returned

    def _call(self, site: ir.Invoke, inputs: Sources, control: Sources) -> Sources:
        self.calls += 1
        label = (
            f"{site.tool.name}()"
            if site.name.startswith(f"{site.tool.name}#")
            else f"{site.name} = {site.tool.name}()"
        )
        brackets = ("[[", "]]") if site.tool.effect == "write" else ("[", "]")
        return self._box(label + (" for each" if self._loops else ""), brackets, inputs, control)

    def _comprehension(self, each: ir.Each, control: Sources) -> Sources:
        outer, loops, decided = dict(self._variables), self._loops, Sources()
        for clause in each.clauses:
            sources = self._expression(clause.value, control | decided)
            decided |= sources
            if clause.target is not None:
                self._bind(clause.target, sources)
                self._loops += 1
        result = self._expression(each.element, control | decided)
        self._variables, self._loops = outer, loops
        return result or decided
