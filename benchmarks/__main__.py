from benchmarks import latency, load, makespan, overhead, reading, selection

if __name__ == "__main__":
    for benchmark in (latency, makespan, reading, load, selection, overhead):
        benchmark.main()
