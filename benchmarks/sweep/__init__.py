"""A sweep of every public call over three sizes and each container, on data not used for tuning.

Each module defines `CASES`, a list of `benchmarks.case.Case`.
"""
