"""Cluster evaluation: silhouette, stability and confidence."""
