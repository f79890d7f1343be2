"""Profiles, which say what a model can be asked to do.

Strategies read these, and never ask which model they have.
"""

from dataclasses import dataclass

from planstream.models.protocol import Model

MAX_SHOWN = 40_000
MAX_TOOLS = 30


@dataclass(frozen=True, slots=True)
class Profile:
    """The abilities of one kind of model.

    Attributes:
        follows_rules: Whether it can follow a long prompt, whole descriptions of tools, and native calls.
            If not, it gets a short prompt with examples, and a grammar supplies the rules.
        most_shown: A cap on the characters of results that it reads at once, whatever a strategy allows.
        most_tools: A cap on the tools that it is told of.
    """

    follows_rules: bool = True
    most_shown: int | None = None
    most_tools: int | None = None

    def room(self, allowed: int = MAX_SHOWN) -> int:
        return min(allowed, self.most_shown or allowed)


CAPABLE = Profile()
SMALL = Profile(follows_rules=False, most_shown=4_000, most_tools=8)


def profile_of(model: Model) -> Profile:
    return SMALL if getattr(model, "small", False) else CAPABLE
