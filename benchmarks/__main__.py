from benchmarks import latency, makespan, overhead, reading

if __name__ == "__main__":
    for benchmark in (latency, makespan, reading, overhead):
        benchmark.main()
