"""A list of models, of which the first that can answer does.

Only a request with no reply so far moves on. Once a model has said anything, the user may have read it and
calls may have started, so another model's reply cannot continue it or take its place. Such a failure is
handled as it is for a single model, and the rest of that run asks the one that broke off last.
"""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from planstream.models.protocol import (
    BrokenStream,
    Chunk,
    Finish,
    Model,
    Request,
    SafetyStop,
    Unavailable,
    closing,
    connect,
    name_of,
)
from planstream.scheduler.errors import ModelError, PlanstreamError, describe


class Fallback:
    """The `Model` that a list of models becomes. Prompts are written for the first."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.fallbacks: list[Model] = [
            one for model in models for one in getattr(model, "fallbacks", [model])
        ]
        self.small: Any = getattr(models[0], "small", False)
        self.context_tokens: Any = getattr(models[0], "context_tokens", None)

    def __repr__(self) -> str:
        return f"<Fallback {', '.join(map(name_of, self.fallbacks))}>"

    @property
    def window(self) -> int | None:
        """The smallest that is known, since any of the models may answer."""
        return min(filter(None, (getattr(model, "window", None) for model in self.fallbacks)), default=None)

    async def connect(self) -> None:
        await connect(self.fallbacks[0])

    def avoiding(self, broken: Sequence[object]) -> "Fallback":
        """The same list, with the models that have broken off most often at its end."""
        return Fallback(sorted(self.fallbacks, key=broken.count))

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        problems: list[str] = []
        errors: list[Exception] = []
        for model in self.fallbacks:
            request.tally.begin(model)
            begun = False
            try:
                async with closing(model.stream(request)) as chunks:
                    async for chunk in chunks:
                        begun = begun or (bool(chunk) and not isinstance(chunk, Finish))
                        yield chunk
                return
            except Exception as error:
                is_the_runs = isinstance(error, PlanstreamError) and not isinstance(error, ModelError)
                if begun or is_the_runs or isinstance(error, SafetyStop):
                    raise
                errors.append(error)
                name, problem = name_of(model), describe(error)
                problems.append(problem if problem.startswith(f"{name}: ") else f"{name}: {problem}")
        kinds = (kind for kind in (BrokenStream, Unavailable) if any(isinstance(e, kind) for e in errors))
        raise next(kinds, ModelError)("\n".join(["every model failed.", *problems])) from errors[-1]
