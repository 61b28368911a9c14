"""Each module defines `WORKLOADS`, a list of `benchmarks.workload.Workload`."""
