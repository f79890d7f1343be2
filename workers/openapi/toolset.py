"""The `OpenAPI` class, a toolset that has a tool for each operation of an HTTP service."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from planstream.scheduler.detached import Shared
from planstream.workers.openapi.settings import ServiceSettings
from planstream.workers.tool import AnyTool


@dataclass
class OpenAPI(ServiceSettings):
    """An HTTP service whose operations an agent may call. `GET` is a read, and every other method a write.

    Pass it among `tools`. Its spec is read once, when it is first used.

    Attributes:
        spec: The path or the URL of an OpenAPI 3.0 or 3.1 document, in JSON or YAML.
        name: Put before a tool's name, if another tool has the same one.
        base_url: Where the service is. By default it is the first of the spec's `servers`.
        headers: Sent with each request to the service, and to nobody else. No model sees them.
        auth: An `httpx2.Auth`, which is used in the same way.
        options: Tool options by the tool's name, or by a pattern such as "get_*".
        include: The names or patterns of the only tools to take.
        exclude: Those of the tools to leave out.
        allow_refs: The URLs and folders under which a `$ref` may lead, besides the folder of a spec's file.
        allow_slashes: The names of the path parameters whose values may have a "/".
    """

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[AnyTool]]:
        from planstream.workers.openapi.client import tools_of

        return Shared(lambda: tools_of(self))
