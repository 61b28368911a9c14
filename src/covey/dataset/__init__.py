"""Numeric rows as blocks, from arrays, partitioned files or Dask."""
