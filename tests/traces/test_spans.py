"""With the real SDK. Models are scripted."""

import pytest
import structlog
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from planstream import Agent, RunFailed, run_plan
from tests.traces import runs
from tests.wire import delta


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # set_tracer_provider works once in a process
    return lambda: {s.attributes.get("planstream.node", s.name): s for s in exporter.get_finished_spans()}


def test_spans_nest_and_are_linked_along_data_edges(spans, virtually):
    result = virtually(lambda: runs.agent(name="desk").run("Go"))
    found = spans()
    names = {span.context.span_id: name for name, span in found.items()}
    assert {(names[link.context.span_id], name) for name, s in found.items() for link in s.links} >= {
        edge for edge in result.graph.edges if not edge[0].startswith(f"{edge[1]}/")
    }
    assert [names[found[name].parent.span_id] for name in ("who", "checked/a")] == [
        "invoke_agent desk",
        "checked",
    ]
    assert [found[name].name for name in ("who", "checked", "planner#1")] == [
        "execute_tool customer",
        "invoke_agent helper",
        "chat",
    ]
    assert found["lost"].attributes["error.type"] == "ValueError"
    used = {key for span in found.values() for key in span.attributes if key.startswith("gen_ai")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert "zoe@" not in "".join(span.to_json() for span in found.values())


async def test_a_model_call_names_its_model_and_its_tokens(spans, wire):
    wire.replies = lambda request: [delta("stop", content="Hello.")]
    result = await Agent("openai:some-model").run("Hi")
    span = spans()["planner#1"]
    assert (span.name, span.kind, span.attributes["gen_ai.provider.name"]) == (
        "chat some-model",
        trace.SpanKind.CLIENT,
        "openai",
    )
    assert span.attributes["gen_ai.usage.input_tokens"] == result.usage.input_tokens


async def test_a_tools_own_spans_and_logs_belong_to_its_node(spans):
    def blocking(name: str):
        with trace.get_tracer("app").start_as_current_span(name):
            return structlog.contextvars.get_contextvars()

    async def awaiting(name: str):
        return blocking(name)

    try:
        with structlog.testing.capture_logs(), trace.get_tracer("app").start_as_current_span("request"):
            structlog.configure()
            result = await run_plan(
                "a = blocking('in a')\nb = awaiting('in b')", [blocking, awaiting], run_id="r"
            )
    finally:
        structlog.reset_defaults()
    found = spans()
    for inner, outer in (("in a", "a"), ("in b", "b"), ("invoke_workflow plan", "request")):
        assert found[inner].parent.span_id == found[outer].context.span_id
    assert [node.value for node in result.nodes.values()] == [{"run_id": "r", "node": name} for name in "ab"]


async def test_a_failed_run_is_an_error_and_tracing_can_be_turned_off(spans, shop, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "redis, planstream")
    await run_plan("add(1)", shop.tools)
    assert spans() == {}
    monkeypatch.delenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS")
    with pytest.raises(RunFailed):
        await run_plan("broken()", shop.tools)
    assert spans()["invoke_workflow plan"].status.status_code == trace.StatusCode.ERROR
