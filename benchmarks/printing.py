"""Print Markdown tables incrementally."""


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def format_ratio(ratio):
    return f"{ratio:.{2 if ratio < 10 else 0}f}"


def print_row(row):
    print("|", " | ".join(row), "|", flush=True)


def print_header(columns):
    print_row(columns)
    print_row(["---"] * len(columns))
