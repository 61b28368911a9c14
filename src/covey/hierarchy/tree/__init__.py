"""The linkage tree, with its cuts, leaf order and export."""
