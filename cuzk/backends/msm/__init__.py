"""Multi-scalar multiplication: its windows, its sort and its buckets."""
