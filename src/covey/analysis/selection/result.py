"""The record of a method selection, for the summary and the report."""

from dataclasses import dataclass

from covey._text import format_count, format_list, format_percent


@dataclass(frozen=True)
class MethodCandidate:
    method: str
    title: str
    k: int
    natural: bool  # whether the method's own test separates these clusters
    conductance: float | None  # per cluster, the fraction of its rows' neighbors outside it
    agreement: float | None  # the fraction of the rows that the winner groups alike


@dataclass(frozen=True)
class MethodSelection:
    candidates: tuple[MethodCandidate, ...]  # the winner, then the others from the closest
    unsuccessful: tuple[str, ...]  # the titles of methods that were tried, and found no clusters
    recommended: MethodCandidate  # the winner if k is not specified
    has_clusters: bool  # whether any method finds natural clusters
    sample_size: int | None = None  # if the candidates were compared on a sample
    ignored_columns: tuple[str, ...] = ()  # used by default, but not by the winner
    is_unscaled: bool = False

    def describe_by_topic(self) -> dict[str, str]:
        """Return the sentences to append to the summary's decisions, each after a space."""
        unscaled_note = (
            " They act as coordinates: the groups separate more clearly without scaling."
        )
        return {"Method": self._describe_margin(), "Scaling": unscaled_note * self.is_unscaled}

    def _describe_margin(self) -> str:
        """Return sentences on the runner-up and on the sample, each after a space."""
        winner, *others = self.candidates
        text = _describe_runner_up(winner, others[0]) if others else ""
        if self.unsuccessful:
            text += f" Also tried, and found no groups: {format_list(self.unsuccessful)}."
        if self.sample_size is not None:
            text += f" The methods were compared on {self.sample_size:,} rows."
        if self.ignored_columns:
            text += (
                " The groups rest on the continuous columns alone, without "
                f"{format_list(self.ignored_columns)}."
            )
        return text


def _describe_runner_up(winner: MethodCandidate, runner_up: MethodCandidate) -> str:
    """State how far `runner_up` agrees with `winner`, and how clean the borders of both are."""
    groups = format_count(runner_up.k, "group")
    text = f" Next best: {runner_up.title}, with {groups}"
    if runner_up.agreement is not None:
        text += f", which places {format_percent(runner_up.agreement)} of the rows alike"
    if winner.conductance is None or runner_up.conductance is None:
        return f"{text}."
    return (
        f"{text}; its borders separate {runner_up.conductance:.1%} of neighbouring rows, against "
        f"{winner.conductance:.1%} here."
    )
