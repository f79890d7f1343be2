"""NESTFUL (Basu et al.) and BFCL (Patil et al.), as their authors published them."""

import re
from collections import Counter

from planstream import PlanError, Tool, run_plan

REFERENCE = re.compile(r"\$(var\d+)([^$]*)\$")


class Anything(dict):
    """A mock result, which has whatever part a graph asks of it."""

    def __contains__(self, key):
        return True

    def __getitem__(self, key):
        return self


def nestful_tool(spec):
    """The specifications' types are free text, so only names are taken from them."""

    async def call(**arguments):
        return Anything()

    required = [name for name, field in spec["parameters"].items() if field.get("required") is True]
    parameters = {"properties": {name: {} for name in spec["parameters"]}, "required": required}
    mock = Tool.from_schema(spec["name"], spec["description"], parameters, call, effect=None)
    mock.contract.returns = {"properties": {name: {} for name in spec["returns"]}}  # for the checks alone
    mock.contract.check_result = lambda value: value
    return mock


def as_code(value):
    if isinstance(value, list):
        return f"[{', '.join(map(as_code, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {as_code(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str) or not REFERENCE.search(value):
        return repr(value)
    parts = []
    for i, part in enumerate(re.split(r"(\$var\d+[^$]*\$)", value)):
        if i % 2:
            label, path = REFERENCE.fullmatch(part).groups()
            parts.append(label + re.sub(r"\.([^.\[]+)", lambda field: f"[{field[1]!r}]", path))
        elif part:
            parts.append(repr(part))
    return parts[0] if len(parts) == 1 else " + ".join(f"str({part})" for part in parts)


def as_plan(calls):
    lines = []
    for call in calls:
        if call["name"] == "var_result":
            lines.append(f"answer({as_code(call['arguments'])})")
        else:
            arguments = ", ".join(f"{name}={as_code(value)}" for name, value in call["arguments"].items())
            lines.append(f"{call['label']} = {call['name']}({arguments})")
    return "\n".join(lines)


def faults_of(calls, specs):
    """The graph's own faults, each as its kind, its line, and the name that an error should give."""
    made = {}
    for line, call in enumerate(calls, 1):
        spec = specs.get(call["name"])
        if spec:
            yield from (
                ("argument", line, name) for name in call["arguments"] if name not in spec["parameters"]
            )
            for name, field in spec["parameters"].items():
                if field.get("required") is True and name not in call["arguments"]:
                    yield "missing argument", line, name
        elif call["name"] != "var_result":
            yield "tool", line, call["name"]
        for label, path in REFERENCE.findall(str(call["arguments"])):
            field = re.match(r"\.([^.\[]+)", path)
            if label not in made:
                yield "reference", line, label
            elif field and made[label] and field[1] not in made[label]["returns"]:
                yield "field", line, field[1]
        made[call.get("label")] = spec


def published_edges(calls):
    names, edges = {}, set()
    for call in calls:
        if "label" in call:
            name = call["label"] + "#2" * (call["label"] in names)
            edges |= {(names[label], name) for label, _ in REFERENCE.findall(str(call["arguments"]))}
            names[call["label"]] = name
    return edges


async def test_each_nestful_graph_runs_with_its_edges_or_is_refused_for_its_own_fault(public_data):
    all_specs, outcomes = public_data("nestful_tools.jsonl"), Counter()
    for graph in public_data("nestful_graphs.jsonl"):
        wanted = {call["name"] for call in graph["calls"]}
        specs = {s["name"]: s for s in all_specs if s["set"] == graph["set"] and s["name"] in wanted}
        faults = list(faults_of(graph["calls"], specs))
        try:
            result = await run_plan(as_plan(graph["calls"]), map(nestful_tool, specs.values()))
        except PlanError as error:
            problem, line = str(error).partition("\n")[0], error.line
            named = [kind for kind, at, name in faults if at == line and repr(name) in problem]
            outcomes[named[0] if named else f"wrongly refused: {error}"] += 1
        else:
            assert not faults
            assert set(result.graph.edges) == published_edges(graph["calls"])
            outcomes["ran"] += 1
    assert outcomes == {
        "ran": 82,
        "argument": 44,
        "field": 13,
        "missing argument": 5,
        "reference": 4,
        "tool": 2,
    }


def first_choices(value):
    """BFCL lists each argument's acceptable values. "" means that it may be left out."""
    if isinstance(value, dict):
        return {
            name: first_choices(options[0]) for name, options in value.items() if options and options[0] != ""
        }
    return [first_choices(item) for item in value] if isinstance(value, list) else value


async def test_each_bfcl_schema_loads_and_its_right_calls_pass(public_data):
    async def echo(**arguments):
        return arguments

    counts, refused = Counter(), {}
    for case in public_data("bfcl.jsonl"):
        tools = [Tool.from_schema(t["name"], t["description"], t["parameters"], echo) for t in case["tools"]]
        counts["tools"] += len(tools)
        for call in case["calls"]:
            ((name, options),) = call.items()
            arguments = first_choices(options)
            plan = f"answer({name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())}))"
            try:
                assert (await run_plan(plan, tools)).output == arguments
                counts["calls"] += 1
            except PlanError as error:
                refused[case["id"]] = str(error)
    assert counts == {"tools": 255, "calls": 293}
    # Two of the published calls contradict their own tools' schemas.
    assert "has no argument 'type'" in refused.pop("parallel_multiple_26")
    assert "is not of type 'integer'" in refused.pop("parallel_multiple_94")
    assert not refused
