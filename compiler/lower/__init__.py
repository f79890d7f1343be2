"""The lowering stage turns a checked plan, the IR of `compiler.ir`, into the nodes of a run's graph."""
