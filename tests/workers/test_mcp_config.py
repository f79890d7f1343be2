"""Files of MCP servers as other hosts write them. No server is started."""

import json

import pytest

from planstream import MCPServer

RUN = {"command": "run"}


@pytest.fixture
def read(tmp_path):
    def read(config, encoding="utf-8"):
        (tmp_path / "mcp.json").write_text(
            config if isinstance(config, str) else json.dumps(config), encoding
        )
        return MCPServer.from_config(tmp_path / "mcp.json")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_and_trailing_commas_are_read(read, encoding):
    text = '// ours\n{"servers": {/* git */ "a": {"command": "run", "args": ["a//b", "\\ud83d\\ude00",],},},}'
    assert [server.args for server in read(text, encoding)] == [["a//b", "\N{GRINNING FACE}"]]


@pytest.mark.parametrize("key", ["url", "httpUrl", "serverUrl"])
def test_each_hosts_name_for_an_address_is_read(read, key):
    entry = {
        key: "http://127.0.0.1/mcp",
        "oauth": {"enabled": True},
        "optional": True,
        "timeout": 5,
        "_why": "",
    }
    (server,) = read({"mcpServers": {"a": entry}})
    assert (server.url, server.optional, type(server.auth).__name__) == (entry[key], True, "BrowserAuth")


@pytest.mark.parametrize(
    ("entry", "top"),
    [
        ({"disabled": True, "whatever": 1}, {}),
        ({"enabled": False}, {}),
        ({"isActive": False}, {}),
        ({}, {"mcp": {"excluded": ["off"]}}),
        ({}, {"mcp": {"allowed": ["on"]}}),
        ({}, {"disabledMcpjsonServers": ["off"]}),
    ],
)
def test_a_server_that_is_turned_off_is_left_out(read, entry, top):
    servers = read({"mcpServers": {"on": {**RUN, "enabled": True}, "off": {**RUN, **entry}}, **top})
    assert [server.name for server in servers] == ["on"]


@pytest.mark.parametrize(
    ("entry", "top", "left"),
    [
        *(({key: ["get"]}, {}, ["get"]) for key in ("tools", "includeTools", "allowedTools", "enabledTools")),
        *(({key: ["drop"]}, {}, ["get"]) for key in ("excludeTools", "disabledTools")),
        ({}, {"excludeTools": ["drop"]}, ["get"]),
        ({"tools": []}, {}, []),
        ({"tools": ["*"]}, {}, ["get", "drop"]),
    ],
)
def test_tools_that_are_turned_off_are_left_out(read, entry, top, left):
    (server,) = read({"mcpServers": {"a": {**RUN, **entry}}, **top})
    assert server._chosen(["get", "drop"]) == left


@pytest.mark.parametrize(
    ("key", "says"),
    [
        ("tooloptions", "toolOptions"),
        ("options", "toolOptions"),
        ("exclude", "excludeTools"),
        ("jail", "Remove"),
    ],
)
def test_an_unknown_key_is_an_error_even_beside_a_sound_server(read, key, says):
    with pytest.raises(ValueError, match=f"'bad' has the unknown key '{key}'.*{says}"):
        read({"mcpServers": {"good": RUN, "bad": {**RUN, key: {}}}})


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"mcpServers": {"a": {**RUN, "enabled": "false"}}}, "'enabled' must be true or false"),
        ({"mcpServers": {"a": {**RUN, "tools": ""}}}, "'tools' must be a list"),
        ({"mcpServers": {"a": {**RUN, "tools": [], "includeTools": []}}}, "Keep one"),
        ({"mcpServers": {"a": RUN}, "toolOptions": {}}, "belongs in the entry"),
        ('{"mcpServers": {"a": {"disabled": true, "disabled": false}}}', "Duplicate key"),
    ],
)
def test_a_restriction_that_cannot_be_obeyed_is_an_error(read, config, says):
    with pytest.raises(ValueError, match=says):
        read(config)
