"""Print a Markdown table of the sweep. The exit code is 1 if an answer is wrong."""

import argparse
import sys
import zlib

from benchmarks import sweep
from benchmarks.case import CONTAINERS, InputSpec
from benchmarks.data import DISTRIBUTIONS
from benchmarks.printing import format_duration, format_ratio, print_header, print_row
from benchmarks.runner import collect_benchmarks, filter_by_name, measure_workload
from benchmarks.workload import Workload

COLUMNS = "Call", "Data", "150 rows", "Usual", "Ten times", "Growth", *CONTAINERS
# Tolerance on the expected growth: ten times the rows can also exceed a CPU cache level.
MAX_GROWTH_EXCESS = 2.5


def measure_case(case, spec, options):
    workload = Workload(
        case.name, lambda _: case.make_input(spec), case.run_covey, case.check, case.peers
    )
    return measure_workload(workload, spec.distribution, options.repeats, options.pause)


def format_measurement(measurement):
    if measurement is None:
        return ""
    if not measurement.is_correct:
        return measurement.check_message
    if measurement.ratio is None:
        return format_duration(measurement.seconds)
    ratio = f"{format_ratio(measurement.ratio)}x"
    marked_ratio = ratio if measurement.ratio >= 1 else f"**{ratio}**"
    return f"{format_duration(measurement.seconds)}, {marked_ratio}"


def run_case(case, options):
    # By default the case name selects the distribution, so that one run covers them all.
    distribution = (
        options.nature or list(DISTRIBUTIONS)[zlib.crc32(case.name.encode()) % len(DISTRIBUTIONS)]
    )
    sizes = 150, case.base_row_count, 10 * case.base_row_count
    by_size = [measure_case(case, InputSpec(n_rows, distribution), options) for n_rows in sizes]
    by_container = [
        measure_case(case, InputSpec(case.base_row_count, distribution, name), options)
        if name in case.containers
        else None
        for name in CONTAINERS
    ]
    growth = by_size[2].seconds / by_size[1].seconds
    exceeds_expected_growth = growth > MAX_GROWTH_EXCESS * 10**case.complexity_exponent
    print_row(
        (
            case.name,
            f"{case.base_row_count:,} {distribution}",
            *map(format_measurement, by_size),
            f"**{growth:.0f}**" if exceeds_expected_growth else f"{growth:.1f}",
            *map(format_measurement, by_container),
        )
    )
    return all(measurement.is_correct for measurement in by_size + by_container if measurement)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="run the calls whose name contains any of these")
    parser.add_argument("--nature", choices=DISTRIBUTIONS, help="default: each call has its own")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--pause", type=float, default=0.1, help="seconds between contenders")
    parser.add_argument("--list", action="store_true", help="print the names and stop")
    options = parser.parse_args()
    selected = filter_by_name(collect_benchmarks(sweep, "CASES"), options.names, parser)
    if options.list:
        print(*(case.name for case in selected), sep="\n")
        return 0
    print_header(COLUMNS)
    outcomes = [run_case(case, options) for case in selected]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
