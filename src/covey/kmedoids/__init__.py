"""k-medoids by FasterPAM, for any metric."""
