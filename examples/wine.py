"""Classify three cultivars of wine from two components of their 13 measurements.

Run `python examples/wine.py`. With `--show`, the figures open in a browser.
"""

import sys

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import covey

np.set_printoptions(precision=4, suppress=True)
wines, cultivars = load_wine(return_X_y=True)

# 1. Hold out a test set first. Nothing below may be fitted on it, not even a mean.
train, test, train_cultivars, test_cultivars = train_test_split(
    wines, cultivars, test_size=0.25, random_state=0
)

# 2. Standardize. Proline is in the thousands, and would otherwise dominate the first component.
print(f"Unscaled, one axis holds {covey.PCA(1).fit(train).explained_variance_ratio_[0]:.1%}")
full_pca = covey.PCA(standardize=True).fit(train)

# 3. The components are the eigenvectors of the correlations, and their variances the eigenvalues.
correlations = np.corrcoef(train.T)
component, variance = full_pca.components_[0], full_pca.explained_variance_[0]
print(
    "The first axis is an eigenvector:", np.allclose(correlations @ component, variance * component)
)

# 4. Choose the number of components.
print("Running share of the variance:", full_pca.explained_variance_ratio_.cumsum()[:7])
n_significant = covey.PCA("parallel", standardize=True).fit(train).n_components_
print(f"{n_significant} components beat chance. Two can be drawn, so we keep two.")

# 5. Project both sets with the training set's means, scales and components.
pca = covey.PCA(2, standardize=True).fit(train)
train_scores, test_scores = pca.transform(train), pca.transform(test)

# 6. Fit linear decision boundaries between the cultivars, and evaluate them on the test set.
svm = SVC(kernel="linear").fit(train_scores, train_cultivars)
print(f"PCA and an SVM: {(svm.predict(test_scores) == test_cultivars).sum()} of {len(test)} right")

# PCA is unsupervised. LDA uses the labels to select two axes that separate the cultivars.
lda = covey.LinearDiscriminantAnalysis().fit(train, train_cultivars)
print(f"LDA: {(lda.predict(test) == test_cultivars).sum()} of {len(test)} right")

figures = [
    covey.plot.explained_variance(full_pca),
    covey.plot.decision_regions(svm, test_scores, test_cultivars, axis_names=["PC1", "PC2"]),
    covey.plot.pca_beside_lda(pca, lda, test, test_cultivars),
]
if "--show" in sys.argv:
    for figure in figures:
        figure.show()
