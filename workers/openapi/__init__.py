"""Support for tools that an OpenAPI spec describes. Its libraries are imported when one is first opened."""
