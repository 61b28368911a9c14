"""Encoding and scaling a mixed table as numeric features."""
