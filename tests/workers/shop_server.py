"""An MCP server as most are written, with no hints, JSON as text and errors as text: python shop_server.py"""

import json

import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")
ORDERS = {7: "shipped", 8: "open"}
refunds = []


@server.tool()
def get_order(order: int) -> str:
    return json.dumps({"id": order, "status": ORDERS[order], "refunds": len(refunds)})


@server.tool()
def get_hits(count: int):
    return [{"id": n, "title": f"mug {n}"} for n in range(count)]


@server.tool()
async def cancel(order: int) -> str:
    if ORDERS[order] == "shipped":
        return "Error: it has already shipped"
    await anyio.sleep(0.05)
    ORDERS[order] = "cancelled"
    return json.dumps({"ok": True})


@server.tool()
def refund(order: int) -> str:
    refunds.append(order)
    return json.dumps({"ok": True})


if __name__ == "__main__":
    server.run()
