"""Counts the tokens and the cost of one request against the budget, while its reply streams.

A provider gives its count at the end, which is too late for a limit and never comes if the stream is left. So
estimates are counted as the reply arrives, and whatever the provider reports replaces them.
"""

import dataclasses

from planstream.models.prices import check_priced, cost_of
from planstream.models.protocol import Finish, Model, Request, Tally, ToolUse, name_of, text_of
from planstream.scheduler.errors import ModelError
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call

CHARACTERS_PER_TOKEN = 4
CHARACTERS_PER_PRICING = 80  # looking up a price takes too long to do for every token


class Meter:
    """The account of one request that `call` makes. Making one admits the request, or raises.

    Attributes:
        tally: Goes with the request, for its adapter to fill in.
        finish: The model's own, once it has come.
        counted: What the request has been charged so far.
    """

    def __init__(self, call: Call, model: Model, request: Request) -> None:
        self.tally = Tally(getattr(model, "fallbacks", [model])[0])
        self.finish: Finish | None = None
        self._call, self._budget = call, call.budget
        self._before = call.usage or Usage()  # of the call's earlier requests
        self.counted = Usage(model_calls=1)
        size = sum(len(text_of(message)) for message in request.messages)
        self._read = _tokens(size + sum(map(len, map(str, request.tools))))
        self._written = self._next_pricing = 0  # in characters
        if self._budget.limits_cost:
            try:
                check_priced(model)
            except ModelError as error:  # no repair can mend it, so it ends the run as the limit would
                raise self._budget.abort(error) from None
        usage = self._usage(self._written, priced=True)
        self._budget.admit_model_call(usage.input_tokens, usage.cost or 0)
        self._note(usage)

    @property
    def needs_the_count(self) -> bool:
        """Whether an estimate will not do: there was reasoning that it cannot see, or money is at stake."""
        return self.tally.hides_reasoning or self._budget.limits_cost

    def add(self, chunk: str | ToolUse, *, may_refuse: bool = True) -> None:
        written = self._written + len(chunk if isinstance(chunk, str) else chunk.name + chunk.arguments)
        if may_refuse:
            if priced := written >= self._next_pricing:
                self._next_pricing = written + CHARACTERS_PER_PRICING
            usage = self._usage(written, priced=priced)
            self._budget.admit(usage.less(self.counted))
            self._note(usage)
        self._written = written

    def settle(self, *, refused: bool) -> None:
        """Count all that is known by the end. A request that was `refused` outright is not billed."""
        usage = self._usage(self._written, priced=True)
        if refused and not (self._written or self.tally.was_billed or self.tally.earlier):
            usage.cost = 0.0
        self._budget.count(usage.less(self.counted))
        self._note(usage)
        if usage.cost is None:
            self._budget.count(Usage(cost=None))

    def _note(self, usage: Usage) -> None:
        call, self.counted = self._call, usage
        call.usage = dataclasses.replace(self._before)
        call.usage.add(usage)
        call.model, call.model_name = self.tally.model, name_of(self.tally.model)

    def _usage(self, written: int, *, priced: bool) -> Usage:
        usage = Usage(model_calls=1, cost=0.0 if priced else self.counted.cost)
        tries = [(tally.model, self._tokens_of(tally, None, 0)) for tally in self.tally.earlier]
        for model, t in [*tries, (self.tally.model, self._tokens_of(self.tally, self.finish, written))]:
            counts = t.input_tokens or 0, t.output_tokens or 0, t.cached_tokens, t.reasoning_tokens
            usage.add(Usage(0, 0, *counts, t.cache_write_tokens, cost_of(model, t) if priced else 0.0))
        return usage

    def _tokens_of(self, tally: Tally, finish: Finish | None, written: int) -> Finish:
        told, said, thought = finish or tally.so_far, _tokens(written), _tokens(tally.reasoning_characters)
        read, output, total = told.input_tokens, told.output_tokens, told.total_tokens
        if read is None:
            read = self._read
            if total is not None:
                read = max(min(read, total - said) if output is None else total - output, 0)
        is_exact = finish is not None and (output is not None or total is not None)
        # Some servers leave reasoning out of the output, and count it only in the total.
        unlisted = 0 if total is None else max(total - read - (said if output is None else output), 0)
        output = max(output or 0, (total or 0) - read, 0 if is_exact else said + thought)
        reasoning = told.reasoning_tokens or unlisted or min(thought, output)
        return dataclasses.replace(told, input_tokens=read, output_tokens=output, reasoning_tokens=reasoning)


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
