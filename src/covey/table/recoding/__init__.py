"""Rules that turn exported answers and marked numbers into analyzable columns."""
