"""Gaussian mixtures with full, tied, diagonal or spherical covariances."""
