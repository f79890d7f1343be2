"""A bank whose functions say nothing of their effects. As an MCP server: python bank_server.py"""

import anyio


def bank_functions():
    log, deposits, both_here = [], [100], anyio.Event()

    async def deposit(amount: int) -> int:
        """Add money."""
        log.append("deposit")
        await anyio.sleep(0.01)
        deposits.append(amount)
        log.append("deposited")
        return sum(deposits)

    async def balance() -> int:
        """The balance."""
        log.append("balance")
        return sum(deposits)

    async def charge(amount: int) -> None:
        """Always fails."""
        log.append("charge")
        raise ConnectionError("declined")

    async def meet() -> None:
        """Returns once two calls of it have begun."""
        log.append("meet")
        if log.count("meet") == 2:
            both_here.set()
        with anyio.fail_after(60):
            await both_here.wait()
        log.append("met")

    async def statement() -> str:
        """All that has happened."""
        return " ".join(log)

    return [deposit, balance, charge, meet, statement]


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bank")
    for function in bank_functions():
        server.add_tool(function)
    server.run()
