"""An analyst that queries SQLite and draws a chart: python examples/analyst.py

The sales are made up. Needs the `frames` extra, and: pip install pandas matplotlib
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from models import model_or_script

from planstream import Agent, tool

SALES = """
CREATE TABLE sale AS WITH RECURSIVE
    days(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM days WHERE n < 364),
    regions(region, base, growth) AS (VALUES ('Europe', 380, 0), ('Americas', 290, 1), ('Asia', 160, 3))
SELECT date('2025-01-01', n || ' days') AS day, region, base + growth * n / 4 + n * base % 61 AS amount
FROM days, regions;
PRAGMA query_only = ON;
"""
PLAN = """<plan>
sales = query("SELECT substr(day, 6, 2) AS month, region, sum(amount) AS total FROM sale GROUP BY 1, 2")
chart = plot(sales, x="month", y="total", by="region", title="Sales in 2025")
totals = {r: [row.total for row in sales.records if row.region == r] for r in set(sales["region"])}
best = max(totals, key=lambda r: totals[r][-1] - totals[r][0])
answer(f"{best} grew most, from {totals[best][0]:,} to {totals[best][-1]:,} a month. See {chart}.")
</plan>"""


@tool(effect="read")
def query(sql: str) -> pd.DataFrame:
    """Run a SELECT on SQLite. The one table is sale(day, region, amount), and a day is as 2025-01-31."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(SALES)
        return pd.read_sql(sql, db)


@tool(effect="read")
def plot(table: pd.DataFrame, x: str, y: str, by: str, title: str) -> Figure:
    """Draw the result of a query for the user, with a line for each value of the column `by`."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, rows in table.groupby(by):
        axes.plot(rows[x], rows[y], marker="o", label=name)
    axes.set(title=title, xlabel=x, ylabel=y, ylim=(0, 1.1 * table[y].max()))
    axes.legend()
    return figure


if __name__ == "__main__":
    agent = Agent(model_or_script(lambda last: PLAN), [query, plot])
    result = agent.run_sync("Which region's monthly sales grew most in 2025? Show me a chart.")
    print(result.output)
    for file in result.files:
        Path(file.name).write_bytes(file.data)
        print("Saved", file.name)
