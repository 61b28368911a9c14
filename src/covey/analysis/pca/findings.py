"""The sentences that `covey pca` reports below its headline."""

from collections import Counter

import numpy as np

from covey._text import format_count, format_list, format_percent
from covey.analysis.pca.cross_validation import ProjectionMethod
from covey.analysis.pca.pipeline import ReductionResult
from covey.analysis.pca.supervised import HoldoutResult, SupervisedResult
from covey.analysis.pca.supplementary import SupplementaryCategory

_MAX_SUPPLEMENTARY_FINDINGS = 3


def format_reduction_findings(reduction: ReductionResult) -> list[str]:
    """Return the sentences on imputation, log transforms, supplementary columns and a label."""
    preprocessed, findings = reduction.preprocessed, []
    if missing_count := int(np.count_nonzero(np.isnan(preprocessed.values).any(axis=1))):
        findings.append(
            f"Missing cells in {format_count(missing_count, 'row')} count as their expected values."
        )
    if log_columns := [
        feature.source
        for feature in preprocessed.encoding.features
        if feature.log_shift is not None
    ]:
        findings.append(
            f"The components and their loadings use {format_list(log_columns)} on a log scale."
        )
    findings += map(_format_supplementary, reduction.supplementary[:_MAX_SUPPLEMENTARY_FINDINGS])
    if (supervised := reduction.supervised) is not None:
        findings += [
            _format_accuracy(reduction, supervised),
            _format_methods(supervised.cross_validation.methods, reduction.n_components),
            _format_svm_result(supervised.holdout),
        ]
    return findings


def _format_supplementary(category: SupplementaryCategory) -> str:
    """State the component on which the levels of `category` differ most, against chance."""
    axis = int(np.argmax(category.eta_squared))
    return (
        f"{category.column} is supplementary. Its {format_count(len(category.levels), 'level')} "
        f"differ most on PC{axis + 1}, where they account for "
        f"{format_percent(category.eta_squared[axis])} of the variance; random levels would "
        f"account for about {format_percent(category.chance_eta_squared)}."
    )


def _format_accuracy(reduction: ReductionResult, supervised: SupervisedResult) -> str:
    """Describe the cross-validated accuracy, its baseline and the rows that it covers."""
    preprocessed, result = reduction.preprocessed, supervised.cross_validation
    correct_count = np.count_nonzero(result.actual == result.predicted)
    by_weight = " by weight" if preprocessed.weight else ""
    text = (
        f"In {len(result.methods)}-fold cross-validation, the best projection names "
        f"{preprocessed.label} correctly for {correct_count:,} of {len(result.actual):,} rows "
        f"({format_percent(result.accuracy)}{by_weight}). Always naming the commonest class would "
        f"get {format_percent(result.baseline)}{by_weight}."
    )
    if len(result.actual) < supervised.labeled_row_count:
        text += f" These rows are a random sample of the {supervised.labeled_row_count:,} labelled."
    if unused_count := preprocessed.table.n_rows - supervised.labeled_row_count:
        reason = "no label or no weight" if preprocessed.weight else "no label"
        text += f" This leaves out {format_count(unused_count, 'row')} with {reason}."
    return text


def _format_methods(methods: tuple[ProjectionMethod, ...], component_count: int) -> str:
    """Describe the number of folds that selected each projection method."""
    names = {
        ProjectionMethod.LDA: "LDA",
        ProjectionMethod.SHRUNK_LDA: "LDA with shrinkage",
        ProjectionMethod.COMPONENTS: "LDA on "
        + format_count(component_count, "principal component"),
    }
    phrases = [
        f"{names[method]} in "
        f"{'every fold' if count == len(methods) else format_count(count, 'fold')}"
        for method, count in Counter(methods).most_common()
    ]
    return f"The best projection, chosen without the rows being tested, was {format_list(phrases)}."


def _format_svm_result(holdout: HoldoutResult) -> str:
    """State how many held-out rows the linear SVM on the leading components gets right."""
    components = "two components" if holdout.svm_inputs.shape[1] == 2 else "component"
    return (
        f"A linear SVM on the first {components} alone, fitted to "
        f"{format_count(holdout.train_row_count, 'row')}, is right for "
        f"{holdout.svm_correct_count:,} of {format_count(len(holdout.actual), 'held-out row')}."
    )
