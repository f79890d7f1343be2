import pytest

from planstream import PlanError, RunFailed, Tool, run_plan, tool


async def test_an_error_says_where_what_and_what_to_do(shop):
    with pytest.raises(PlanError) as caught:
        await run_plan(
            "o = get_order(5120)\n\nr = refund(order_id=o.id,\n    amount='é' and o.cupon)", shop.tools
        )
    assert str(caught.value) == (
        "plan line 4: get_order() returns no field 'cupon'. Did you mean 'coupon'?\n"
        "    amount='é' and o.cupon)\n"
        "                     ^^^^^"
    )
    assert caught.value.result.usage.tool_calls == 0


REFUSED = {
    "add()": "needs the argument 'a'",
    "add(1, 2, 3)": "takes only these arguments: a, b",
    "add(1, a=2)": "given 'a' twice",
    "x = {}\nx.update(**lookup('k'))": r"\*\*arguments",
    "add([1])": "valid integer",
    "[i.skus for i in get_order(1).items]": "Did you mean 'sku'",
    "x = get_order(1).items.sku": "returns a list here",
    "x = get_price('a').amount": "plain number",
    "x = keep(get_order(1), 'items.skus')": "Did you mean 'sku'",
    "x = keep(get_order(1), 'id').coupon": r"keep\(\) returns no field",
    "x = [i for i in [1]]\ny = i": "'i' is not defined",
    "x = add": "Call it",
    "x = answer(1)": "statement of its own",
    "answer(1, 2)": "exactly one",
    "x = extract('a', n=int)": "has none",
    "def f(n):\n    return f(n)\nf(1)": "cannot call itself",
    "def f(xs=[]):\n    return xs": "a default must be",
    "def f():\n    global n\nf()": "Return the value",
    "def f(a):\n    return a\nf(1, 2)": "takes only",
    "def f():\n    return get_order(1).cupon\nf()": "plan line 2: get_order",
    "def f():\n    answer(1)\ntry:\n    f()\nfinally:\n    pass": "inside a try",
    "def f():\nadd(1)": "no body",
    "def f(): pass\nif 1:\n    def f(): pass": "another name",
    "def f0(): pass\n"
    + "".join(f"def f{i + 1}(): f{i}(); f{i}(); f{i}()\n" for i in range(14))
    + "f14()": "too many",
    "class A:\n    pass": "Use a dict",
    "try:\n    pass": "no except",
    "try:\n    pass\nexcept* OSError:\n    pass": "kind of except",
    "x = 1\nexcept OSError:\n    pass": "follows no try",
    "return 1": "answer",
    "if 1:\n    break": "in no loop",
    "for i in [1]:\n    pass\nelse:\n    continue": "in no loop",
    "raise": "inside an except",
    "raise SystemExit()": "no tool",
    "import os": "The modules are",
    "from json import decoder": "cannot use json.decoder",
    "x = json.codecs": "cannot use json.codecs",
    "import json\nx = json": "not a value",
    "x = re.compile": "not a value",
    "x = statistics.sys.exit()": "cannot use statistics.sys",
    "x = isinstance({}, Mapping)": "name of a class",
    "x = 1\ndel x": "only an item",
    "xs = [1]\nxs.extend(x for x in [1, 1] if x not in xs)": "what it is filling",
    "xs = [1]\ny = [xs.pop() for x in xs]": "Go over a copy",
    "xs = [1]\ny = any(xs.pop() for x in [1])": "write or a change",
    "x = map(str, [1])": "list",
    "_x = add(1)": "underscore",
    "x = [lambda: 1]": "key=",
    "x = (i for i in [1])": "generator",
    "x = any(refund(i, 1) for i in [1])": "cannot hold a write",
    "x = 1\nelse:\n    add(1)": "follows no if",
    "if 1:\n    add(1)\n  add(2)": "indent",
    "if 1: add(1)\n    add(2)": "indent",
    "x = eval('1')": "no tool 'eval'",
    "x = getattr(1, 'real')": "no tool 'getattr'",
    "x = '{a}'.format_map({})": "Use format",
    "x = get_order(1).model_dump()": "cannot call the method",
    "x = f'{add(1).__class__}'": "underscore",
    "x = " + "[" * 80 + "]" * 80: "nested",
    "x = " + "(" * 500 + "1" + ")" * 500: "nested",
    "x = " + "1 + " * 50_000 + "1": "nested",
    "x = " + "1 and " * 5_000 + "1": "nested",
    "x = " + "-" * 50_000 + "1": "nested",
    "x = 1" + " < 2" * 5_000: "nested",
    "".join(" " * i + "if 1:\n" for i in range(60)): "nested",
    "x = 'a\0'": "null",
}


@pytest.mark.parametrize(
    ("plan", "says"), REFUSED.items(), ids=[plan[:40].encode().hex()[:24] for plan in REFUSED]
)
async def test_a_bad_plan_is_refused_before_anything_runs(plan, says, shop):
    with pytest.raises(PlanError, match=says) as caught:
        await run_plan(plan, shop.tools)
    assert caught.value.result.usage.tool_calls == 0


async def test_the_keys_of_dicts_compare_as_sets():
    plan = "a = {1: 0, 2: 0}.keys()\nb = {2: 0, 1: 0}.keys()\nanswer([a == b, a & [1], a - b])"
    assert (await run_plan(plan)).output == [True, {1}, set()]


TOO_COSTLY = [
    "x = 10 ** 10 ** 10",
    "x = 'a' * 10 ** 10",
    "x = [0] * 10 ** 10",
    "x = range(10 ** 12)",
    "x = f'{1:>9999999999}'",
    "x = f'{1.5:.{10 ** 9}f}'",
    "x = '%9999999999d' % 1",
    "x = 'a'.zfill(10 ** 10)",
    "x = ('a' * 10 ** 6).rsplit(sep='a' * 9000 + 'b' + 'a' * 9000)",
    "s = 'a' * 10 ** 5\nx = s.replace('a', s)",
    "s = 'a' * 10 ** 5\nx = s.join(s)",
    "x = round(1, -10 ** 9)",
    "x = sum([[0] * 1000] * 10 ** 4, [])",
    "s = 'a'\nfor i in range(99):\n    s += s",
    "s = 'a'\nfor i in range(99):\n    s = f'{s}{s}'",
    "n = 3\nfor i in range(99):\n    n *= n",
    "x = [1]\nfor i in range(99):\n    x = [x, x]\nanswer(x)",
    "x = [1]\nfor i in range(99):\n    x = [x, x]\ny = str(x)",
    "x = (1,)\nfor i in range(99):\n    x = (x, x)\ny = {x: 1}",
    "x = [1]\nfor i in range(99):\n    x = [x, x]\nsearch(x)",
    "x = re.findall('(a|aa)+$', 'a' * 80 + '!')",
    "x = re.compile('((a{999}){999}){999}')",
    "x = math.factorial(10 ** 7)",
    "x = json.dumps([[1]], indent=10 ** 9)",
    "xs = [1]\nwhile True:\n    xs += xs",
    "time.sleep(10 ** 5)",
    "r = range(10 ** 4)\nx = [0 for a in r for b in r for c in r]",
    "r = range(10 ** 5)\nfor a in r:\n    for b in r:\n        x = [a, b, a, b, a, b]",
]


@pytest.mark.parametrize("plan", TOO_COSTLY)
async def test_a_costly_expression_is_refused(plan, shop):
    with pytest.raises(RunFailed, match="TooCostly"):
        await run_plan(plan, shop.tools)


class Handle:
    public = "of the class"

    def __init__(self):
        self.name, self._key, self.callback = "db", "secret", print

    @property
    def lazy(self):
        raise AssertionError("a plan ran the object's code")

    def upper(self):
        raise AssertionError("a plan ran the object's code")

    __iter__ = __getitem__ = upper


@pytest.mark.parametrize(
    "expression",
    [
        "h['_key']",
        "h['__class__']",
        "h.lazy",
        "h.callback",
        "h.upper()",
        "h.upper",
        "list(h)",
        "h[0]",
        "keep(h, '_key')",
    ],
)
async def test_a_plan_reaches_only_the_data_of_an_object(expression):
    assert (await run_plan("answer(h.name)", inputs={"h": Handle()})).output == "db"
    with pytest.raises(RunFailed) as caught:
        await run_plan(f"answer({expression})", inputs={"h": Handle()})
    assert isinstance(caught.value.__cause__, AttributeError | TypeError)


async def test_tools_may_have_dots_hyphens_and_the_names_of_builtins():
    async def echo(**arguments):
        return arguments

    route = Tool.from_schema("maps.find-route", "", {"properties": {"from": {}, "max-stops": {}}}, echo)
    tools = [route, tool(lambda n: n + 1, name="math.next"), tool(lambda n: "mine", name="sum")]
    plan = (
        "r = maps.find-route(from='maps.find-route(', max-stops=math.next(1))\nanswer([r, sum(1), len('ab')])"
    )
    assert (await run_plan(plan, tools)).output == [{"from": "maps.find-route(", "max-stops": 2}, "mine", 2]


@pytest.mark.parametrize("plan", ["x = {**d for d in [{}]}", "x = [*d for d in [[]]]"])
async def test_unpacking_in_a_comprehension_is_refused_on_every_python(plan):
    with pytest.raises(PlanError):
        await run_plan(plan)
