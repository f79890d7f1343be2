"""Profiles, which say what a model can be asked to do.

Strategies read these, and never ask which model they have.
"""

from dataclasses import dataclass, replace

from planstream.models.protocol import Model

MAX_SHOWN = 40_000
CONTEXT = 150_000  # characters, which is under 40,000 tokens of English, for a model of unknown window


@dataclass(frozen=True, slots=True)
class Profile:
    """The abilities of one kind of model.

    Attributes:
        follows_rules: Whether it can follow a long prompt, whole descriptions of tools, and native calls.
            If not, it gets a short prompt with examples, and a grammar supplies the rules.
        needs_exchange: Whether it heeds an example only as an earlier exchange, and not in its system prompt.
        context: The characters of conversation, besides the system prompt, past which it is compacted.
        most_shown: A cap on the characters of results that it reads at once, whatever a strategy allows.
        most_tools: A cap on the tools that it is told of.
    """

    follows_rules: bool = True
    needs_exchange: bool = False
    context: int = CONTEXT
    most_shown: int | None = None
    most_tools: int | None = None

    def room(self, allowed: int = MAX_SHOWN) -> int:
        return min(allowed, self.most_shown or allowed)


CAPABLE = Profile()
SMALL = Profile(follows_rules=False, most_shown=4_000, most_tools=8)


def profile_of(model: Model) -> Profile:
    """What a model can be asked to do, so that a strategy can choose its prompt."""
    profile = SMALL if getattr(model, "small", False) else CAPABLE
    if getattr(model, "provider", None) == "llama.cpp":
        profile = replace(profile, needs_exchange=True)
    tokens = getattr(model, "window", None) or getattr(model, "context_tokens", None)
    # Half of a known context is left for the system prompt and the reply.
    return replace(profile, context=2 * tokens) if isinstance(tokens, int) else profile
