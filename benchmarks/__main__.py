from benchmarks import journal, latency, load, makespan, overhead, reading, selection, strategies

if __name__ == "__main__":
    for benchmark in (latency, strategies, makespan, reading, load, selection, overhead, journal):
        benchmark.main()
