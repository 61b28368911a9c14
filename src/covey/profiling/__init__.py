"""Describing and naming clusters in the table's own units."""
