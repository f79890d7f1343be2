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
                case ir.Append(name, value):
                    self._bind(name, self._variables.get(name, Sources()) | self._expression(value, control))
                case ir.End(kind, values):
                    inputs = Sources().union(*(self._expression(value, control) for _, value in values))
                    self._box(kind, ("([", "])"), inputs, control)
                case ir.If(test, _, uses, body, otherwise):
                    self._arms([body, otherwise], uses, control | self._expression(test, control))
                case ir.For(target, items, _, uses, body):
                    sources = self._expression(items, control)
                    self._bind(target, sources)
                    self._loops += 1
                    self._arms([body, ir.Block()], uses, control | sources)
                    self._loops -= 1
                case _:
                    assert_never(statement)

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
            case ir.Keep(_, projection):
                return of(projection)
            case ir.Invoke():
                return self._call(expression, of(*expression.arguments.values()), control)
            case ir.Let(name, value, body):
                self._bind(name, of(value))
                return of(body)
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
