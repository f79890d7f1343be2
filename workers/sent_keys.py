"""Hides the keys that were sent to a service in what it sends back, since an error often quotes them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from planstream.scheduler.secrets import Redactor

SHORTEST = 8  # a shorter one would be found in sound data, by chance
_HOLDS_KEY = re.compile(r"auth|key$|token|secret|password|cookie|session|signature", re.IGNORECASE)


class SentKeys:
    """The keys in the headers of one connection's requests."""

    def __init__(self) -> None:
        self._redactor = Redactor()

    def learn(self, headers: Mapping[str, str], also: Collection[str] = ()) -> None:
        """`also` has the names, in lower case, of further headers that hold a key."""
        for name, value in headers.items():
            if name.lower() in also or _HOLDS_KEY.search(name):
                # Without the "Bearer " or "sid=" before it, which a service may leave out.
                parts = [part.split("=", 1)[-1] for part in value.split(";")] * (name.lower() == "cookie")
                keys = [key for key in parts or value.split()[-1:] if len(key) >= SHORTEST]
                self._redactor.learn({"secret": keys})

    def hide(self, value: Any) -> Any:
        """Goes by the keys alone. A field that is only named like one, such as `next_token`, is data."""
        if isinstance(value, dict):
            return {self.hide(name): self.hide(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.hide, value))
        return self._redactor.hide(value) if isinstance(value, str) else value
