"""HDBSCAN: the mutual-reachability spanning tree, and the clusters that it defines."""
