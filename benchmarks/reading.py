"""Whether reading a plan is linear in its length, when it arrives one character at a time."""

from collections.abc import AsyncIterator

from benchmarks.measure import best_seconds, in_fresh_process, table
from planstream import run_plan

TEXTS = {
    "many statements": lambda n: "".join(f"x{i % 10} = {i % 7} + 1\n" for i in range(n)),
    "one long line": lambda n: "x = [" + "1234567890, " * n + "]\n",
    "one statement of many lines": lambda n: "x = [\n" + " 123456789,\n" * n + "]\n",
    "one long string": lambda n: 'x = """' + "it's (text \n" * n + '"""\n',
    "appends": lambda n: "xs = []\n" + "xs.append(1)\n" * n,
}


async def characters(text: str) -> AsyncIterator[str]:
    for character in text:
        yield character


def seconds(name: str, size: int) -> float:
    text = TEXTS[name](size)
    return best_seconds(lambda: run_plan(characters(text)), 7)


def main() -> None:
    rows = []
    for name in TEXTS:
        short, long = (in_fresh_process(seconds, name, size) for size in (3_000, 30_000))
        rows.append([name, f"{short * 1000:.0f} ms", f"{long * 1000:.0f} ms", f"{long / short:.1f}x"])
    table(
        "Reading a plan one character at a time",
        ["Text", "About 36 KB", "About 360 KB", "Time for 10x"],
        rows,
    )


if __name__ == "__main__":
    main()
