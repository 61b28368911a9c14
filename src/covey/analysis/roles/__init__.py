"""Column roles that depend on other columns: survey metadata and derived columns."""
