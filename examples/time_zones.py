"""Tools from an MCP server: python examples/time_zones.py

Needs the `mcp` extra, and the MCP project's own server: pip install mcp-server-time
"""

import sys

from models import model_or_script

from planstream import Agent, MCPServer

PLAN = """<plan>
zones = ["Asia/Tokyo", "Asia/Kolkata", "Africa/Nairobi"]
times = [convert_time("UTC", "09:00", zone).target.datetime[11:16] for zone in zones]
answer(", ".join(f"{time} in {zone}" for time, zone in zip(times, zones)))
</plan>"""

if __name__ == "__main__":
    clock = MCPServer(name="clock", command=sys.executable, args=["-m", "mcp_server_time"])
    agent = Agent(model_or_script(lambda last: PLAN), [clock])
    print(agent.run_sync("What is 09:00 UTC in Tokyo, Kolkata and Nairobi?").output)
