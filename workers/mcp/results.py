"""Makes a value of an MCP tool's result, which has blocks of content and may have structured content too."""

import base64
import json
from contextlib import suppress
from typing import Any

from planstream.workers.contracts.json_schema import SchemaContract
from planstream.workers.documents import as_file

OTHER = "other_content"  # the field of a record that holds the blocks which say more than the record does


class ContentContract(SchemaContract):
    """The contract of an MCP tool, whose `outputSchema` describes only its structured content."""

    def check_result(self, value: Any) -> Any:
        if not (isinstance(value, dict) and OTHER in value) or OTHER in self.returns.get("properties", ()):
            return super().check_result(value)
        structured = {name: item for name, item in value.items() if name != OTHER}
        return {**super().check_result(structured), OTHER: value[OTHER]}


def value_of(block: Any) -> Any:
    if block.type in ("image", "audio"):
        return as_file(base64.b64decode(block.data), block.mime_type)
    if block.type == "resource" and hasattr(block.resource, "blob"):
        return as_file(base64.b64decode(block.resource.blob), block.resource.mime_type)
    if block.type != "text":
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if block.text.lstrip().startswith(("{", "[")):  # so that a plan can use its fields
        with suppress(ValueError, RecursionError):
            return json.loads(block.text)
    return block.text


def beyond(structured: Any, values: list[Any]) -> list[Any]:
    """The values of those blocks that are no copy of the structured content, of a field or of an item."""
    parts = [structured, *(structured.values() if isinstance(structured, dict) else ())]
    parts += [item for part in parts if isinstance(part, list) for item in part]
    copies = {_text(part) for part in parts} | {""}
    return [value for value in values if _text(value) not in copies]


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, sort_keys=True, default=repr)
