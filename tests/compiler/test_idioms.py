"""The Python that models write gives CPython's result, overlaps its calls, and needs no second reply."""

import functools

import anyio
import pytest

from planstream import Agent, run_plan, tool
from planstream.testing import ScriptedModel
from tests.compiler.idioms import NAMES, PLANS, Tools, expected
from tests.streams import lines
from tests.talk import plan

OVERLAPPING = [
    "d = {}\nfor k in [1, 2, 3]:\n    d[k] = get_user(k)\nanswer(d)",
    "out = []\nfor k in [1, 2, 3]:\n    out.extend(get_user(k).values())\nanswer(out)",
    "d = {}\nfor k in [1, 2, 3]:\n    u = get_user(k)\n    d.setdefault(u['team'], []).append(k)\nanswer(d)",
    "rows = [{'id': k} for k in page(0)['ids'] + [2, 3]]\nfor r in rows:\n    r['u'] = get_user(r['id'])\n"
    "answer(rows)",
    "out = []\nfor k in [1, 9, 3]:\n    try:\n        u = get_user(k)\n    except LookupError:\n"
    "        continue\n    out.append(u)\nanswer(out)",
    "def add(out, k):\n    out.append(get_user(k))\nxs = []\nadd(xs, 1); add(xs, 2); add(xs, 3)\nanswer(xs)",
    "answer(list(map(get_user, [1, 2, 3])))",
]
OTHERS = [
    "a = [1]\nb = a\na.append(2)\nanswer(b)",
    "a = b = []\na += [2]\nb *= 2\nanswer(a)",
    "u = get_user(1)\nv = u\nv['hours'] += 1\nanswer([u, get_user(1)])",
    "a = []\nb = []\nfor i in [1, 2]:\n    a.append(i)\n    b.append(a)\nanswer(b)",
    "out = []\nfor i in [1, 2]:\n    row = []\n    row.append(i)\n    out.append(row)\nanswer(out)",
    "rows = [[]] * 2\nrows[0].append(1)\nfor r in sorted(rows):\n    r.append(2)\nanswer(rows)",
    "a = [[1]]\nb = list(a)\nb.append([2])\nb[0].append(3)\nh, *t = b\nt[0].clear()\nanswer([a, b])",
    "d = {'a': 1, 'b': 2}\nfor k, v in d.items():\n    d[k] = v * 2\nanswer([d, next(iter(d))])",
    "c = collections.Counter('abca')\nc['z'] += 1\nc.update('zz')\nanswer(c.most_common(2))",
    "d = collections.defaultdict(lambda: collections.defaultdict(int))\nd['a']['b'] += 1\n"
    "x = d['c']\nanswer(d)",
    "d = collections.defaultdict(lambda: {'n': 0})\nd[1]['n'] += 1\nanswer([d[1], d[2], len(d)])",
    "h, m = map(int, '09:30'.split(':'))\nanswer(datetime.time(h, m).isoformat())",
    "twice = lambda x: x * 2\nanswer([twice(2), sorted(['b', 'A'], key=str.lower), list(zip(*[[1], [2]]))])",
    "def outer(n):\n    def add(k): return n + k\n    n += 1\n    return add(1)\nanswer(outer(1))",
    "x = 1\ndef f():\n    x = 2\n    return [x for x in [3]] + [x]\nanswer([f(), x])",
    "def main():\n    notify('a')\n    answer(1)\nif True:\n    main()\nnotify('b')",
    "try: n = get_user(9)\nexcept (KeyError, LookupError) as e: n = f'{type(e).__name__}: {e}'\nanswer(n)",
    "try:\n    {}['k']\nexcept KeyError as e:\n    answer(str(e))\nfinally:\n    notify('last')",
    "try:\n    json.loads('{')\nexcept json.JSONDecodeError:\n    answer('bad')",
    "n = 0\ntry:\n    n = 1\n    get_user(9)\n    n = 2\n    notify('no')\nexcept: pass\nanswer(n)",
    "i = 1\ntry:\n    while True:\n        get_user(i)\n        i += 1\nexcept LookupError:\n    answer(i)",
    "while True:\n    if job_state('a') == 'done':\n        answer('over')\n    notify('waiting')",
    "s = job_state('a')\nwhile s != 'done':\n    s = job_state('a')\nanswer([s, job_state('a')])",
    "for i in range(9):\n    if job_state('a') == 'done':\n        break\nanswer(i)",
    "m = re.match(r'(?P<a>\\w)(x)?', 'b')\nanswer([m['a'], m.groups(), re.sub('(b)', r'<\\1>', 'abc')])",
    "from math import sqrt as root, pi\nimport statistics as st\nanswer([root(4), pi, st.median([1, 3])])",
    "json = [1]\nfor date in json:\n    json = json + [date]\nanswer(json)",
]


def slow_tools(world, reads):
    def slow(name):
        @functools.wraps(getattr(world, name))
        async def call(*arguments, **options):
            reads.append((name, anyio.current_time()))
            await anyio.sleep(1)
            return getattr(world, name)(*arguments, **options)

        return tool(call, effect="write" if name == "notify" else "read")

    return [slow(name) for name in NAMES]


@pytest.mark.parametrize("pause", [None, 3])
@pytest.mark.parametrize("text", [*PLANS, *OVERLAPPING, *OTHERS], ids=lambda text: str(len(text)))
def test_a_program_gives_the_result_of_cpython(virtually, text, pause):
    world, calls = Tools(), []
    source = lines(text, pause) if pause else text
    result = virtually(lambda: run_plan(source, slow_tools(world, calls)))
    assert (result.output, world.sent) == expected(text)
    if not pause and (text in OVERLAPPING or "# overlaps" in text):
        times = [at for name, at in calls if name == "get_user"]
        assert (len(times), len(set(times))) == (3, 1)


@pytest.mark.parametrize("about", ["while cursor", "job_state", "gaps ="])
def test_paging_polling_and_date_arithmetic_take_one_call_of_a_scripted_model(virtually, about):
    text = next(text for text in PLANS if about in text)
    agent = Agent(ScriptedModel([plan(text)]), slow_tools(Tools(), []), output_type=list | int)
    result = virtually(lambda: agent.run("the task"))
    assert (result.output, result.usage.model_calls) == (expected(text)[0], 1)
