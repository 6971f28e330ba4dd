"""What the benchmarks share: their workloads, and ways to measure and judge them."""
