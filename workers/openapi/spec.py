"""Reads an OpenAPI document, and follows its references as far as the user allows."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

import referencing
from referencing.exceptions import Unresolvable
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError


class _Constructor(SafeConstructor):
    """OpenAPI's YAML holds only what JSON can, so a date is text."""


for _tag in ("timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def is_url(place: str | os.PathLike[str]) -> bool:
    return str(place).lower().startswith(("http://", "https://"))


def uri_of(place: str | os.PathLike[str]) -> str:
    return str(place) if is_url(place) else Path(place).expanduser().absolute().as_uri()


class Spec:
    """An OpenAPI document, and those that it refers to. Whatever cannot be read raises `ValueError`.

    Args:
        fetch: Gives the bytes at a URL.
    """

    def __init__(
        self,
        place: str | os.PathLike[str],
        allowed: Sequence[str | os.PathLike[str]],
        fetch: Callable[[str], bytes],
    ) -> None:
        uri, self._fetch = uri_of(place), fetch
        parts = urlsplit(uri)  # its query may hold a key, and messages quote references
        self.uri = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
        self._allowed = [*map(uri_of, allowed), *([] if is_url(place) else [urljoin(uri, ".")])]
        self.root = _absolute(self._load(uri), self.uri)
        self._registry: referencing.Registry[Any] = referencing.Registry()
        self._add(self.uri, self.root)
        if not (isinstance(self.root, dict) and str(self.root.get("openapi")).startswith("3.")):
            is_old = isinstance(self.root, dict) and "swagger" in self.root
            raise ValueError(
                "it is Swagger 2.0. Convert it" if is_old else 'it has no "openapi: 3.x" at its top'
            )

    def lookup(self, reference: str) -> Any:
        uri = urldefrag(reference).url
        if uri not in self._registry:
            is_plain = ".." not in unquote(uri).replace("\\", "/").split("/")
            if not (is_plain and any(f"{uri}/".startswith(f"{top.rstrip('/')}/") for top in self._allowed)):
                raise ValueError(f"it refers to {uri}, which is read only if `allow_refs` has it")
            self._add(uri, _absolute(self._load(uri), uri))
        try:
            return self._registry.resolver().lookup(reference).contents
        except Unresolvable:
            raise ValueError(f"its reference {reference.removeprefix(self.uri)} leads nowhere") from None

    def follow(self, part: Any) -> dict[str, Any]:
        """The object that a part of the spec stands for, with any fields beside its `$ref`."""
        seen = set()
        while isinstance(part, dict) and (reference := part.get("$ref")):
            if reference in seen:
                raise ValueError(f"its reference {reference.removeprefix(self.uri)} leads only to itself")
            seen.add(reference)
            target = self.lookup(reference)
            beside = {key: value for key, value in part.items() if key != "$ref"}
            part = {**target, **beside} if isinstance(target, dict) else None
        return part if isinstance(part, dict) else {}

    def _add(self, uri: str, document: Any) -> None:
        self._registry = self._registry.with_resource(uri, referencing.Resource.opaque(document))

    def _load(self, uri: str) -> Any:
        try:
            data = self._fetch(uri) if is_url(uri) else Path(url2pathname(urlsplit(uri).path)).read_bytes()
        except OSError as error:
            raise ValueError(f"{error.filename}: {error.strerror}") from None
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Constructor
        try:
            text = data.decode(json.detect_encoding(data))
            return json.loads(text) if text.lstrip().startswith("{") else yaml.load(text)
        except (ValueError, YAMLError) as error:
            raise ValueError(f"it is neither JSON nor YAML in UTF-8: {error}") from None


def _absolute(part: Any, uri: str) -> Any:
    """With each reference as a whole URI, and each key as text: YAML reads a status as a number."""
    if isinstance(part, list):
        return [_absolute(item, uri) for item in part]
    if not isinstance(part, dict):
        return part
    return {
        str(key): urljoin(uri, item) if key == "$ref" and isinstance(item, str) else _absolute(item, uri)
        for key, item in part.items()
    }
