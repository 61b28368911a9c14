"""PCA and LDA."""
