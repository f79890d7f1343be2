"""Reports a run as OpenTelemetry spans under the GenAI conventions, if the application has set a tracer
provider.

Arguments, results, prompts and the text of errors may hold secrets, so no span has any.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from planstream.compiler.runtime.tool_call import ToolCall
from planstream.scheduler.driver import Driver
from planstream.scheduler.events import CallEnded, CallStarted, Event
from planstream.scheduler.node import Call, call_names

if TYPE_CHECKING:
    from opentelemetry.trace import Span

OPERATION = "gen_ai.operation.name"


def traced(driver: Driver, run_id: str, agent: str | None) -> AbstractContextManager[None]:
    # Whoever set a provider has imported this. Nobody else should pay for that import.
    api = sys.modules.get("opentelemetry.trace")
    disabled = os.environ.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").replace(" ", "").split(",")
    if (
        api is None
        or "planstream" in disabled
        or isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)
    ):
        return nullcontext()
    return _Spans(driver, run_id).of_run(agent)


class _Spans:
    """A listener that opens and closes the spans of one run and its calls."""

    def __init__(self, driver: Driver, run_id: str) -> None:
        from opentelemetry import context, trace

        self._api, self._context = trace, context
        self._tracer = trace.get_tracer("planstream")
        self._driver = driver
        self._run_id = run_id
        self._spans: dict[str, Span] = {}  # by node; the run's own is under ""

    @contextmanager
    def of_run(self, agent: str | None) -> Iterator[None]:
        name = "invoke_workflow plan" if agent is None else f"invoke_agent {agent}"
        attributes = {OPERATION: name.split()[0], "planstream.run_id": self._run_id}
        attributes["gen_ai.workflow.name" if agent is None else "gen_ai.agent.name"] = agent or "plan"
        span = self._spans[""] = self._tracer.start_span(name, attributes=attributes)
        self._driver.listeners.append(self._hear)
        try:
            yield
        except Exception as error:
            self._fail(span, error)
            raise
        finally:
            span.end()

    def _hear(self, event: Event) -> None:
        if isinstance(event, CallStarted):
            self._start(self._driver.find(event.node))
        elif isinstance(event, CallEnded):
            call = self._driver.find(event.node)
            if call.started is not None and call.name not in self._spans:  # shared, or from the journal
                self._start(call)
            if span := self._spans.get(call.name):
                self._end(call, span)

    def _start(self, call: Call) -> None:
        attributes: dict[str, Any] = {"planstream.run_id": self._run_id, "planstream.node": call.name}
        nested = call.callee.policy.nested if isinstance(call, ToolCall) else None
        kind = self._api.SpanKind.INTERNAL
        if call.kind == "model":
            name, kind, attributes[OPERATION] = "chat", self._api.SpanKind.CLIENT, "chat"
        elif nested and nested.has_model:
            name = f"invoke_agent {call.tool}"
            attributes |= {OPERATION: "invoke_agent", "gen_ai.agent.name": call.tool}
        else:
            name = f"execute_tool {call.tool}"
            attributes |= {OPERATION: "execute_tool", "gen_ai.tool.name": call.tool}
            attributes |= {"gen_ai.tool.type": "function", "gen_ai.tool.call.id": call.name}
        parents = sorted(parent for parent in call_names([call.parents]) if parent in self._spans)
        links = [self._api.Link(self._spans[parent].get_span_context()) for parent in parents]
        outer = call.name
        while (outer := outer.rpartition("/")[0]) not in self._spans:
            pass
        inside = self._api.set_span_in_context(self._spans[outer])
        span = self._spans[call.name] = self._tracer.start_span(name, inside, kind, attributes, links)
        call.prepare += (lambda: self._context.attach(self._api.set_span_in_context(span)),)

    def _end(self, call: Call, span: Span) -> None:
        attributes: dict[str, Any] = {"planstream.state": call.state, "planstream.attempts": call.attempts}
        attributes |= {f"planstream.wait.{why}": seconds for why, seconds in (call.waits or {}).items()}
        if isinstance(name := getattr(call.model, "name", None), str):
            span.update_name(f"chat {name}")
            attributes["gen_ai.request.model"] = name
        if call.model is not None:
            attributes["gen_ai.provider.name"] = str(
                getattr(call.model, "provider", type(call.model).__name__)
            )
        if (usage := call.usage) and not call.replayed:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            }
        span.set_attributes(attributes)
        if call.error:
            self._fail(span, call.error)
        span.end()

    def _fail(self, span: Span, error: BaseException) -> None:
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(self._api.StatusCode.ERROR)
