"""The figures of docs/performance.md. `python -m benchmarks --help` lists the rows."""
