"""Print a Markdown table of the chosen workloads. The exit code is 1 if an answer is wrong."""

import argparse
import sys

from benchmarks.data import DISTRIBUTIONS
from benchmarks.printing import format_duration, format_ratio, print_header, print_row
from benchmarks.runner import collect_workloads, filter_by_name, measure_workload

COLUMNS = "Workload", "covey", "Peers, fastest first", "Ratio", "Target", "Answer"


def format_targets(measurement):
    """Yield the speed and memory targets as text. Other distributions cap the target at 1."""
    workload = measurement.workload
    if workload.target is not None:
        target = (
            workload.target if measurement.distribution == "mixture" else min(workload.target, 1)
        )
        outcome = (
            " unmeasured"
            if measurement.ratio is None
            else " **missed**" * (measurement.ratio < target)
        )
        yield f"{target:.3g}{outcome}"
    if workload.memory_limit:
        outcome = " **missed**" * (measurement.peak_bytes > workload.memory_limit)
        yield f"{workload.memory_limit / 1e9:.3g} GB{outcome}"


def format_result_row(measurement):
    sorted_peers = sorted(measurement.peer_seconds.items(), key=lambda peer: peer[1])
    peers = [f"{name} {format_duration(seconds)}" for name, seconds in sorted_peers]
    peak = f", {measurement.peak_bytes / 1e9:.2f} GB" if measurement.peak_bytes else ""
    return (
        measurement.workload.name
        + ("" if measurement.distribution == "mixture" else f" ({measurement.distribution})"),
        format_duration(measurement.seconds) + peak,
        ", ".join(peers + [f"{name} absent" for name in measurement.missing_peers]),
        "" if measurement.ratio is None else format_ratio(measurement.ratio),
        ", ".join(format_targets(measurement)),
        measurement.check_message,
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run the rows whose name contains any of these")
    parser.add_argument("--nature", action="append", choices=DISTRIBUTIONS, help="default: mixture")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--list", action="store_true", help="print the names and stop")
    options = parser.parse_args()

    selected = filter_by_name(collect_workloads(), options.names, parser)
    if options.list:
        print(*(workload.name for workload in selected), sep="\n")
        return 0

    print_header(COLUMNS)
    all_correct = True
    for workload in selected:
        for distribution in options.nature or ["mixture"]:
            measurement = measure_workload(workload, distribution, options.repeats)
            print_row(format_result_row(measurement))
            all_correct &= measurement.is_correct
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
