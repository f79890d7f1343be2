from benchmarks import (
    chats,
    journal,
    load,
    makespan,
    overhead,
    reading,
    reuse,
    selection,
    speculation,
    strategies,
)
from benchmarks.latency import __main__ as latency

if __name__ == "__main__":
    for benchmark in (
        latency,
        strategies,
        reuse,
        speculation,
        makespan,
        reading,
        load,
        selection,
        overhead,
        journal,
        chats,
    ):
        benchmark.main()
