"""Tools that live on MCP servers. The SDK is imported when one is first opened."""
