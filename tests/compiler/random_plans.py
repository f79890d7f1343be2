"""Random plans from the whole grammar, and CPython as the judge of what they should do."""

import ast
import collections
import copy
import datetime
import functools
import json
import math
import re
import statistics
from collections import Counter

import anyio

from planstream import Context, tool

WEIGHTS = {"int": 2, "list": 1, "put": 3, "unpack": 1, "add": 1, "append": 2, "if": 2, "for": 2}
WEIGHTS |= {"answer": 1, "remark": 1}


class World:
    """Three cells, tools that read and change them, and a ledger of the changes."""

    def __init__(self):
        self.cells = Counter()
        self.ledger = []

    def num(self, n):
        if n % 13 == 12:
            raise ConnectionError(n)
        return (n * 7 + 3) % 10

    def seq(self, n):
        return [(n + i * 5) % 11 for i in range(n % 4)]

    def rec(self, n):
        return Record(id=n % 5, tags=self.seq(n), name=f"r{n % 3}")

    def get(self, n):
        return self.cells[n % 3]

    def total(self, n):
        return sum(self.cells.values())

    def put(self, n, v):
        self.ledger.append((n % 3, v))
        self.cells[n % 3] += v % 5
        if v % 17 == 16:
            raise TimeoutError(v)  # after taking effect
        return self.cells[n % 3]


@functools.cache
def tools_of_a_world(*, resources):
    """Each takes a random time. A run's `deps` are its world and its source of delays."""

    def slow(name, **options):
        async def call(deps, **arguments):
            world, rng = deps
            await anyio.sleep(rng.choice([0, 1, 2, 9]))
            value = getattr(world, name)(**arguments)
            await anyio.sleep(rng.choice([0, 1, 2]))
            return value

        async def one(ctx: Context, n: int):
            return await call(ctx.deps, n=n)

        async def two(ctx: Context, n: int, v: int):
            return await call(ctx.deps, n=n, v=v)

        return tool(two if name == "put" else one, name=name, **options)

    cell = "cell:{n}" if resources else None
    return [
        slow("num", effect="read"),
        slow("seq"),
        slow("rec", effect="read"),
        slow("total", effect="read"),
        slow("get", effect="read", resource=cell),
        slow("put", effect="write", resource=cell),
    ]


class Record(dict):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class Answered(BaseException):
    pass


class LazyAttempts(ast.NodeTransformer):
    def visit_Call(self, node):
        self.generic_visit(node)
        if getattr(node.func, "id", "") == "attempt":
            node.args = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), a) for a in node.args]
        return node


def run_in_cpython(text):
    """The output, or the exception, and the ledger. The text is this file's own, never a model's."""
    world = World()

    def answer(value):
        raise Answered(copy.deepcopy(value))

    def attempt(body, default):
        try:
            return body()
        except Exception:
            return default()

    names = {name: getattr(world, name) for name in ("num", "seq", "rec", "get", "total", "put")}
    names |= {"answer": answer, "attempt": attempt, "keep": lambda r, *fields: {f: r[f] for f in fields}}
    names |= {module.__name__: module for module in (collections, datetime, json, math, re, statistics)}
    try:
        tree = ast.fix_missing_locations(LazyAttempts().visit(ast.parse(text))) if "attempt" in text else text
        exec(compile(tree, "<plan>", "exec"), names)
    except Answered as answered:
        return answered.args[0], world.ledger
    except Exception as error:
        return error, world.ledger
    return None, world.ledger


class Writer:
    def __init__(self, rng):
        self.rng = rng
        self.ints, self.lists, self.local = [], [], []
        self.may_write = True

    def pick(self, *options):
        return self.rng.choice(options)()

    def plan(self):
        lines = self.block(self.rng.randint(2, 7), 0)
        return "\n".join([*lines, f"answer([{', '.join(self.ints + self.lists)}])"]) + self.rng.choice(
            ["", "\n"]
        )

    def block(self, count, depth, looped=()):
        return [line for _ in range(count) for line in self.statement(depth, looped)]

    def body(self, depth, looped):
        return ["    " + line for line in self.block(self.rng.randint(1, 3), depth + 1, looped)]

    def new(self, names, pool):
        name = self.rng.choice(pool)
        names += [] if name in names else [name]
        return name

    def statement(self, depth, looped):
        rng = self.rng
        growable = [name for name in self.lists if name not in looped]
        kind = rng.choices(list(WEIGHTS), WEIGHTS.values())[0]
        if kind == "list" and (free := [name for name in ("xs", "ys") if name not in looped]):
            value = self.fresh_list(2)
            return [f"{self.new(self.lists, free)} = {value}"]
        if kind == "put":
            return [self.put(1)]
        if kind == "unpack":
            value = self.pick(lambda: f"{self.int(2)}, {self.int(2)}", lambda: f"divmod({self.int(2)}, 3)")
            return [f"{self.new(self.ints, 'ab')}, {self.new(self.ints, 'cd')} = {value}"]
        if kind == "add" and self.ints:
            return [f"{rng.choice(self.ints)} {rng.choice('+-')}= {self.int(2)}"]
        if kind == "append" and growable:
            name = rng.choice(growable)
            return [self.pick(lambda: f"{name}.append({self.int(2)})", lambda: f"{name} += [{self.int(1)}]")]
        if kind == "if" and depth < 3:
            lines = [f"if {self.test(2)}:", *self.body(depth, looped)]
            while rng.random() < 0.25:
                lines += [f"elif {self.test(1)}:  # or", *self.body(depth, looped)]
            return lines + (["else:", *self.body(depth, looped)] if rng.random() < 0.5 else [])
        if kind == "for" and depth < 2:
            items = self.list(2)
            return [f"for {self.new(self.ints, 'ij')} in {items}:", *self.body(depth, (*looped, items))]
        if kind == "answer" and depth:
            return [f"if {self.test(1)}: answer({self.text(1)})"]
        value = self.int(3)
        return [f"{self.new(self.ints, 'abcd')} = {value}"] + (
            ["", "# it's (a remark"] if kind == "remark" else []
        )

    def cell(self, depth):
        return self.pick(lambda: str(self.rng.randrange(3)), lambda: f"{self.int(depth)} % 3")

    def put(self, depth):
        return f"put({self.cell(depth)},\n v={self.int(depth)})"

    def within(self, make):
        self.local.append(name := f"v{len(self.local)}")
        made = make(name)
        self.local.pop()
        return made

    def generator(self, element, depth, *, lazy=False):
        items, may_write = self.list(depth), self.may_write
        self.may_write = may_write and not lazy
        test = self.rng.random() < 0.4
        made = self.within(
            lambda v: f"{element(depth)} for {v} in {items}" + (f" if {self.test(depth)}" * test)
        )
        self.may_write = may_write
        return made

    def int(self, depth):
        rng, d = self.rng, depth - 1
        if depth <= 0:
            names = self.ints + self.local * 3
            return rng.choice(names) if names and rng.random() < 0.7 else str(rng.randrange(12))
        return self.pick(
            lambda: self.int(0),
            lambda: f"num({self.int(d)})",
            lambda: f"num(n={self.int(d)})",
            lambda: f"get({self.cell(d)})",
            lambda: "total(0)",
            lambda: self.put(d) if self.may_write else self.int(0),
            lambda: f"({self.int(d)} {rng.choice(['+', '+', '-', '*', '*', '+', '//', '%'])} {self.int(d)})",
            lambda: f"({self.int(d)} if {self.test(d)} else {self.int(d)})",
            lambda: f"({self.int(d)} {rng.choice(['and', 'or'])} {self.int(d)})",
            lambda: f"attempt({self.int(depth)}, {self.int(d)})",
            lambda: f"attempt({self.list(d)}[{self.int(d)}], 4)",
            lambda: f"rec({self.int(d)}){rng.choice(['.id', '''['id']''', '''.get('id')'''])}",
            lambda: f"keep(rec({self.int(d)}), 'id')['id']",
            lambda: f"{rng.choice(['len', 'sum'])}({self.list(d)})",
            lambda: f"len({self.text(d)})",
            lambda: f"sum([{self.generator(self.int, d)}])",
            lambda: f"next(({self.generator(self.int, d, lazy=True)}), 0)",
            lambda: (
                f"max({self.list(d)}, default=1, key={self.within(lambda v: f'lambda {v}: {self.int(d)}')})"
            ),
        )

    def test(self, depth):
        d = depth - 1
        simple = lambda: f"{self.int(depth)} {self.rng.choice(['<', '>=', '!=', '=='])} {self.int(d)}"  # noqa: E731
        if depth <= 0:
            return simple()
        return self.pick(
            simple,
            simple,
            lambda: f"{self.int(d)} < {self.int(d)} <= {self.int(d)}",
            lambda: f"{self.int(d)} {self.rng.choice(['in', 'not in'])} {self.list(d)}",
            lambda: f"not {self.list(d)}",
            lambda: f"({self.test(d)} {self.rng.choice(['and', 'or'])} {self.test(d)})",
            lambda: f"{self.rng.choice(['any', 'all'])}({self.generator(self.test, d, lazy=True)})",
        )

    def list(self, depth):
        return (
            self.rng.choice(self.lists) if self.lists and self.rng.random() < 0.4 else self.fresh_list(depth)
        )

    def fresh_list(self, depth):
        d = depth - 1
        if depth <= 0:
            return f"[{', '.join(self.int(0) for _ in range(self.rng.randrange(4)))}]"
        return self.pick(
            lambda: f"seq({self.int(d)})",
            lambda: f"rec({self.int(d)}).tags",
            lambda: f"[{self.int(depth)}, {self.int(d)}]",
            lambda: f"[{self.generator(self.int, d)}]",
            lambda: f"[{self.generator(lambda _: self.int(depth), d)}]",
            lambda: f"[q for p in {self.list(d)} for q in seq(p)]",
            lambda: f"[p * q for p, q in enumerate({self.list(d)})]",
            lambda: f"list({{p: num(p) for p in {self.list(d)}}}.values())",
            lambda: f"[*{self.list(d)}, {self.int(d)}][1:]",
            lambda: f"sorted({self.list(d)}, reverse=True)",
            lambda: f"list(range({self.int(d)} % 3))",
        )

    def text(self, depth):
        return self.pick(
            lambda: f'f"{{{self.int(0)}:>3}}, {{num({self.int(0)})!r}}"',
            lambda: f"rec({self.int(depth - 1)}).name.upper()",
            lambda: f"'-'.join(str(p) for p in {self.list(depth - 1)})",
        )
