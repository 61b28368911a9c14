"""The one place where an estimator's type selects its adapter."""

from sklearn.base import BaseEstimator

from covey.evaluation.adapters.gaussian_mixture import GaussianMixtureAdapter
from covey.evaluation.adapters.generic import GenericAdapter
from covey.evaluation.adapters.hdbscan import HDBSCANAdapter
from covey.evaluation.adapters.kmeans import KMeansAdapter
from covey.evaluation.adapters.kmedoids import KMedoidsAdapter
from covey.evaluation.adapters.latent_classes import LatentClassAdapter
from covey.evaluation.adapters.protocol import EstimatorAdapter
from covey.evaluation.adapters.trees import TreeAdapter
from covey.hierarchy.density.estimator import HDBSCAN
from covey.hierarchy.estimators import AgglomerativeClustering, DivisiveClustering
from covey.kmeans.estimator import KMeans
from covey.kmedoids.estimator import KMedoids
from covey.mixture.estimator import LatentClasses
from covey.mixture.gaussian.estimator import GaussianMixture


def get_adapter(estimator: BaseEstimator) -> EstimatorAdapter:
    """Return the adapter of the family of `estimator`."""
    match estimator:
        case KMeans():
            return KMeansAdapter()
        case KMedoids():
            return KMedoidsAdapter()
        case AgglomerativeClustering() | DivisiveClustering():
            return TreeAdapter()
        case HDBSCAN():
            return HDBSCANAdapter()
        case LatentClasses():
            return LatentClassAdapter()
        case GaussianMixture():
            return GaussianMixtureAdapter()
        case _:
            return GenericAdapter()
