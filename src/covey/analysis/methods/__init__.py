"""The clustering methods of `explore` and `tree`: one file per family, listed in `registry`."""
