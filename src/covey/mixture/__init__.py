"""Finite mixtures fitted by EM: latent classes and Gaussian mixtures."""
