"""Moments, matrix products, eigensolvers and row sampling."""
