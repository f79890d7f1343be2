from benchmarks import latency, load, makespan, overhead, reading

if __name__ == "__main__":
    for benchmark in (latency, makespan, reading, load, overhead):
        benchmark.main()
