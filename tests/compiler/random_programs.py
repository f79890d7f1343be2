"""Random plans that also jump, catch, define functions, and change lists and dicts through their aliases."""

import contextlib

from tests.compiler.random_plans import Writer

PRELUDE = [
    "xs, ys = [1, 2], seq(7)",
    "rows = [[3], seq(2), ys]",
    "table = {0: 1}",
    "groups = collections.defaultdict(list)",
    "seen = set()",
    "item = rec(3)",
]
STATE = ["rows", "table", "dict(groups)", "sorted(seen)", "item['tags']", "item['id']"]
ERRORS = ["ConnectionError", "(KeyError, IndexError)", "ValueError", "OSError", "Exception", "Exception"]


def indented(lines):
    return ["    " + line for line in lines]


class ProgramWriter(Writer):
    """It leaves out only what a plan is known to refuse, such as changing the list that a loop goes over."""

    def __init__(self, rng):
        super().__init__(rng)
        self.lists = ["xs", "ys"]
        self.functions = []
        self.in_loop = self.in_function = self.in_handler = False
        self.counters = 0

    @contextlib.contextmanager
    def inside(self, **state):
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(before)

    def plan(self):
        lines = [*PRELUDE, *self.first_values()]
        for _ in range(self.rng.randint(2, 4)):
            lines += self.function() if self.rng.random() < 0.2 else self.statement(0, ())
        return "\n".join([*lines, f"answer([{', '.join(self.ints + self.lists + STATE)}])"])

    def body(self, depth, looped):
        return indented(self.block(self.rng.choice([1, 1, 2, 3] if depth == 0 else [1, 1, 2]), depth + 1))

    def first_values(self):
        """Without these, most plans would soon read a variable that only a branch not taken assigns."""
        return ["a = b = c = d = i = j = 1"] if self.rng.random() < 0.8 else ["pass"]

    def function(self):
        name = f"f{len(self.functions)}"
        with self.inside(ints=["m", "k"], lists=["zs"], in_function=True):
            body = self.first_values() + self.block(self.rng.randint(1, 3), 1)
            body += [f"return {self.int(1)}"]
        self.functions.append(name)
        return [f"def {name}(m, zs, k=2):", *indented(body)]

    def new(self, names, pool):
        return super().new(names, ["zs"] if self.in_function and names is self.lists else pool)

    def statement(self, depth, looped):
        kinds = [self.change] * 5 + [self.alias, self.named, self.jump, self.jump, self.failure]
        if depth < self.rng.randint(1, 3):
            kinds += [self.for_loop, self.for_loop, self.while_loop, self.try_block, self.try_block]
        if self.rng.random() < 0.7:
            return self.rng.choice(kinds)(depth)
        if depth < 3 and self.rng.random() < 0.4:
            lines = [f"if {self.test(1)}:", *self.body(depth, ())]
            return lines + (["else:", *self.body(depth, ())] if self.rng.random() < 0.4 else [])
        if depth and not self.in_function and self.rng.random() < 0.2:
            return [f"if {self.test(1)}: answer([{self.text(1)}, {self.place()}])"]
        if self.rng.random() < 0.4:
            return [
                self.put(1) if self.rng.random() < 0.7 else f"put(**dict(n={self.cell(1)}), v={self.int(1)})"
            ]
        value = self.int(2)
        if self.ints and self.rng.random() < 0.3:
            return [f"{self.rng.choice(self.ints)} += {value}"]
        return [f"{self.new(self.ints, 'abcd')} = {value}"]

    def place(self):
        """An expression for a list that has other names."""
        return self.pick(
            lambda: self.rng.choice(self.lists),
            lambda: self.rng.choice(self.lists),
            lambda: f"rows[{self.cell(1)}]",
            lambda: f"groups[{self.cell(1)}]",
            lambda: "item['tags']",
            lambda: f"({self.rng.choice(self.lists)} if {self.test(1)} else rows[0])",
        )

    def alias(self, depth):
        value = self.pick(self.place, lambda: self.fresh_list(1), lambda: "max(rows, key=len)")
        return [
            self.pick(
                lambda: f"{self.new(self.lists, ['xs', 'ys'])} = {value}",
                lambda: f"rows[{self.cell(1)}] = {value}",
                lambda: f"item['tags'] = {value}",
                lambda: f"groups.setdefault({self.cell(1)}, {value}).append({self.int(1)})",
            )
        ]

    def named(self, depth):
        """Each `:=` is outside `attempt`, a lambda and the source of a comprehension, where none may be."""
        first, second, test, items = self.int(1), self.int(1), self.test(1), self.fresh_list(1)
        place, name = self.place(), self.new(self.ints, "abcd")
        return self.pick(
            lambda: [f"if ({name} := {first}) > 5 and ({name} := {name} + {second}) % 2: seen.add({name})"],
            lambda: [f"{name} = 0", f"seen.add(({name} := {first}) if {test} else {second})"],
            lambda: [f"{name} = 0", f"table[0] = sum([({name} := {name} + num(s % 12)) for s in {items}])"],
            lambda: [
                f"{name} = 0",
                f"table[1] = sum([{name} for s in {items} if s > 2 if ({name} := num(s % 13)) % 2])",
            ],
            lambda: [f"{name} = next((u for s in {items} if (u := num(s % 12)) > 4), 0)"],
            lambda: [f"put(0, v=({name} := {first}))", f"put(**dict(n=1, v={name}))"],
            lambda: [f"{name} = 0", f"while ({name} := {name} + 1) < 3: seen.add({name})"],
            lambda: [f"{name} = 0", f"(ws := {place}).append(len(ws))"],
        )

    def change(self, depth):
        place, n = self.place(), self.int(1)
        return [
            self.pick(
                lambda: f"{place}.append({n})",
                lambda: f"{place}.append({self.int(2)})",
                lambda: f"{place}.extend({self.fresh_list(1)})",
                lambda: f"{place}.insert({n}, {self.int(1)})",
                lambda: f"{place}.sort(key=lambda s: num(s % 12), reverse=True)",
                lambda: f"{place}.{self.rng.choice(['sort', 'reverse', 'clear'])}()",
                lambda: f"if {n} > 6: {place}.remove({self.int(0)})",
                lambda: f"{place}[:1] = {self.list(1)}",
                lambda: f"{self.rng.choice(self.lists)} += {self.list(1)}",
                lambda: f"rows[{self.cell(1)}] += [{n}]",
                lambda: f"table[{self.cell(1)}] = {n}",
                lambda: f"table[{self.cell(0)}] = table.get({self.cell(0)}, 0) + {n}",
                lambda: f"item['id'] += {n}",
                lambda: f"table.update({{{self.cell(1)}: {n}}})",
                lambda: f"if len(table) > 1: del table[{self.cell(1)}]",
                lambda: f"seen.{self.rng.choice(['add', 'add', 'discard'])}({n})",
                lambda: f"{self.new(self.ints, 'abcd')} = attempt({place}.pop(), {n})",
                lambda: f"{self.new(self.ints, 'abcd')} = table.pop({n}, 5)",
            )
        ]

    def jump(self, depth):
        ways = ["break", "continue"] * self.in_loop + [f"return {self.int(1)}"] * self.in_function
        if not ways:
            return self.change(depth)
        jump = self.rng.choice(ways)
        return [jump] if self.rng.random() < 0.1 else [f"if {self.test(1)}:", f"    {jump}"]

    def failure(self, depth):
        if depth == 0:
            return ["pass"]
        ways = [f"raise ValueError({self.int(1)})", "raise KeyError", "num(12)", *["raise"] * self.in_handler]
        return self.pick(
            lambda: [f"if {self.test(1)}: {self.rng.choice(ways)}"],
            lambda: [f"assert {self.test(1)} or {self.test(0)}, {self.text(1)}"],
        )

    def loop(self, header, depth, first=()):
        with self.inside(in_loop=True):
            lines = [header, *indented(first), *self.body(depth, ())]
        return lines + (["else:", *self.body(depth, ())] if self.rng.random() < 0.25 else [])

    def for_loop(self, depth):
        if self.rng.random() < 0.2:
            return self.loop(f"for {self.new(self.lists, ['xs', 'ys'])} in list(rows):", depth)
        items = self.pick(lambda: f"{self.list(1)}[:3]", lambda: f"[{self.int(1)}, {self.int(1)}, 12]")
        return self.loop(f"for {self.new(self.ints, 'ij')} in {items}:", depth)

    def while_loop(self, depth):
        self.counters += 1
        turns = f"w{self.counters}"
        count = [f"{turns} += 1"]
        if self.rng.random() < 0.4:
            return [f"{turns} = 0", *self.loop("while True:", depth, [*count, f"if {turns} > 2: break"])]
        return [f"{turns} = 0", *self.loop(f"while {turns} < 3 and {self.test(1)}:", depth, count)]

    def try_block(self, depth):
        rng = self.rng
        lines = ["try:", *self.body(depth, ())]
        if rng.random() < 0.4:
            lines += indented([f"num({self.int(0)} % 2 + 11)", *self.block(1, depth + 1)])
        handlers = rng.choice([0, 1, 1, 1, 2])
        for _ in range(handlers):
            with self.inside(in_handler=True):
                note = ["    seen.add(len(type(e).__name__) + 100 * isinstance(e, OSError))"]
                lines += [f"except {rng.choice(ERRORS)} as e:", *note, *self.body(depth, ())]
        if handlers and rng.random() < 0.3:
            lines += ["else:", *self.body(depth, ())]
        if not handlers or rng.random() < 0.3:
            with self.inside(in_handler=False):
                lines += ["finally:", *self.body(depth, ())]
        return lines

    def generator(self, element, depth, *, lazy=False):
        """Its calls of functions are left out, since they could change what it goes over."""
        with self.inside(functions=[]):
            return super().generator(element, depth, lazy=lazy)

    def within(self, make):
        with self.inside(functions=[]):
            return super().within(make)

    def int(self, depth):
        if depth <= 0 or self.rng.random() < 0.65:
            return super().int(depth)
        d = depth - 1
        if self.functions and self.rng.random() < 0.6:
            function, values = (
                self.rng.choice(self.functions),
                f"{self.int(d)}, {self.rng.choice(self.lists)}",
            )
            return self.pick(
                lambda: f"{function}({values})",
                lambda: f"{function}({values}, k={self.int(d)})",
                lambda: f"{function}(*[{values}])",
            )
        return self.pick(
            lambda: f"table.get({self.cell(d)}, 3)",
            lambda: f"sum(rows[{self.cell(d)}])",
            lambda: "sum(len(row) for row in rows)",
            lambda: "len(json.dumps(rows))",
            lambda: f"int({self.int(d)} in seen)",
            lambda: f"num(*[{self.int(d)}])",
            lambda: f"num(**dict(n={self.int(d)}))",
            lambda: f"num(**{{}}, **{{'n'.lower(): {self.int(d)}}})",
            lambda: (
                f"len('{{}}-{{:{{w}}}}{{t[id]}}'.format({self.int(d)}, {self.int(d)}, **dict(w=4, t=item)))"
            ),
            lambda: f"max(0, *{self.list(d)})",
            lambda: f"sum(map(num, {self.list(d)}))",
            lambda: f"len(list(filter(lambda s: s % 2, {self.list(d)})))",
            lambda: f"json.loads(json.dumps([{self.int(d)}]))[0]",
            lambda: f"len(re.findall(r'\\d', str({self.list(d)})))",
            lambda: f"math.floor(statistics.mean([1, *{self.list(d)}]))",
            lambda: f"collections.Counter({self.list(d)})[{self.int(d)}]",
            lambda: f"(datetime.date(2024, 2, 27) + datetime.timedelta({self.int(d)} % 9)).day",
            lambda: f"int(isinstance({self.int(d)}, int | str) and hasattr({self.list(d)}, 'append'))",
        )
