"""Support for tools that live on MCP servers. The SDK is imported when a server is first opened."""
