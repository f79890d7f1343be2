"""Describes one OpenAPI service: where its spec is, how to reach it, and what to make of its tools."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from planstream.workers.limiter import Limiter
from planstream.workers.selection import Selection

_HEADER = re.compile(r"[!-~]+(?:[ \t]+[!-~]+)*|")


@dataclass
class ServiceSettings(Selection):
    """The fields of an `OpenAPI`, which explains each, and their checks."""

    kind = "OpenAPI service"
    spec: str | os.PathLike[str] = field(repr=False)  # an address may hold a key
    _: KW_ONLY
    name: str = "api"
    base_url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    auth: Any = field(default=None, repr=False)
    allow_refs: Sequence[str | os.PathLike[str]] = ()
    allow_slashes: Sequence[str] = ()
    # All its tools share this, so that a 429 pauses the calls of each.
    _limiter: Limiter = field(default_factory=Limiter, init=False, repr=False, compare=False)
    _read: Any = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_lists("allow_refs", "allow_slashes")
        if not isinstance(self.spec, str | os.PathLike):
            raise TypeError(
                f"{self._title}: the spec must be a path or a URL, not a {type(self.spec).__name__}"
            )
        if isinstance(self.auth, str):
            raise TypeError(f"{self._title}: `auth` must be an httpx2.Auth. Put a key in `headers`.")
        for name, value in self.headers.items():  # the HTTP client's own error would quote the key
            if not (isinstance(value, str) and _HEADER.fullmatch(value)):
                raise ValueError(
                    f"{self._title}: the header {name!r} must be ASCII text, with no line break, "
                    "and no space at either end"
                )
        if not all(map(importlib.util.find_spec, ("httpx2", "ruamel", "uritemplate"))):
            raise ValueError(
                'OpenAPI needs the `openapi` extra. In a clone of planstream, run: pip install ".[openapi]"'
            )
