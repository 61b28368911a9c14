"""The user-facing sentences of method selection."""

from enum import StrEnum

from covey.runtime.arrays import FloatArray


class Rule(StrEnum):
    """Why a method won, as a clause that follows its title."""

    DEFAULT = "since no other method fits better"
    DENSITY_GAPS = "since the groups are dense regions of any shape, with clear gaps between them"
    ELLIPTICAL = "since the groups are stretched or unequal in spread"
    SIZE_FACTOR = "since the groups show only when one dominant factor, such as size, is set aside"
    CLEANER_BORDERS = "since its borders separate far fewer neighbouring rows"
    UNSCALED = "since the groups are round in the columns' own units"
    CATEGORIES = "since the categories form groups, and k-means finds none"


DENSITY_SHAPE_NOTE = (
    "It assumes round groups, so a ring or a long band scores low however distinct it is. "
    "It played no part in choosing these."
)
MIXTURE_SHAPE_NOTE = (
    "It assumes round groups, so stretched ones score low however distinct they are."
)
MIXTURE_COUNT_REASON = (
    "The number of natural groups comes from the valleys in density between k-means' clusters, "
    "from which the mixture started. The curves are those of the mixture."
)
WHITENED_COUNT_REASON = (
    "One factor dominates the columns. The number of groups comes from the valleys in density that "
    "show once every direction has the same spread."
)


def format_gap_reason(k: int, z: FloatArray) -> str:
    """Explain `k` density clusters by the descending `z` of the gaps."""
    if k == 1:
        return "No gap between dense regions is deep enough to count."
    reason = (
        f"The rows form {k} dense regions. The shallowest gap between them is {z[k - 2]:.1f} "
        "standard errors deep."
    )
    return reason + (f" The next deepest is {z[k - 1]:.1f}." if k <= len(z) else "")


def format_sample_note(sample_size: int, row_count: int) -> str:
    return f"The groups were fitted on {sample_size:,} of the {row_count:,} rows."
