"""PCA of the Iris data: first step by step in NumPy, then in one call.

Run `python examples/iris.py`. With `--show`, the figures open in a browser.
"""

import sys

import numpy as np
from sklearn.datasets import load_iris

import covey

np.set_printoptions(precision=4, suppress=True)
iris = load_iris()
flowers, species = iris.data, iris.target_names[iris.target]

# 1. Standardize. Petal length has the largest variance, and would dominate the first component.
standardized = (flowers - flowers.mean(axis=0)) / flowers.std(axis=0, ddof=1)

# 2. The covariance matrix of standardized columns is their correlation matrix.
covariance = standardized.T @ standardized / (len(flowers) - 1)
print("Correlations:", covariance, sep="\n")

# 3. Eigenvectors are the components and eigenvalues their variances. eigh sorts them ascending.
eigenvalues, eigenvectors = np.linalg.eigh(covariance)
eigenvalues, components = eigenvalues[::-1], eigenvectors.T[::-1]
# The sign of a component is arbitrary. Make its largest entry positive, as covey does.
components = (
    components
    * np.sign([component[np.abs(component).argmax()] for component in components])[:, None]
)
print("Eigenvalues:", eigenvalues)
print("First axis:", components[0])

# 4. Two of the four components explain nearly all of the variance.
variance_ratios = eigenvalues / eigenvalues.sum()
print(f"Two components keep {variance_ratios[:2].sum():.1%} of the variance")

# 5. Project the flowers onto those two.
manual_scores = standardized @ components[:2].T

# All five steps in one call.
pca = covey.PCA(2, standardize=True)
scores = pca.fit_transform(flowers)
print("covey agrees:", np.allclose(scores, manual_scores))

print("Correlation of each measurement with the two components:")
for name, loadings in zip(iris.feature_names, pca.loadings_, strict=True):
    print(f"  {name:18}{loadings[0]:6.2f}{loadings[1]:6.2f}")

figures = [
    covey.plot.explained_variance(variance_ratios),
    covey.plot.biplot(pca, flowers, species, column_names=iris.feature_names),
]
if "--show" in sys.argv:
    for figure in figures:
        figure.show()
