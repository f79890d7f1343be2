"""From question to answer, beside other agent libraries: python -m benchmarks.latency --help"""
