"""The base class of the PCA and LDA estimators."""

from typing import Any

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin


class BaseProjector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that counts as fitted once `_n_features_out` is set."""

    def _clear_fitted_state(self) -> None:
        """Delete the fitted attributes, so that a failed refit cannot leave stale axes."""
        for name in list(vars(self)):
            if name.endswith("_") or name in ("_n_features_out", "_moments"):
                delattr(self, name)

    @property
    def _feature_names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_n_features_out")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
