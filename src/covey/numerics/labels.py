"""Conventions for cluster labels."""

NOISE = -1  # the label of a row that is in no cluster
