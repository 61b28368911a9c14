"""Split a range of indices into consecutive slices."""


def split_by_length(count: int, length: int) -> list[slice]:
    """Split range(count) into slices of `length` indices. The last may be shorter."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def split_rows(n_rows: int, n_columns: int, max_elements: int, min_rows: int = 1) -> list[slice]:
    """Split the rows of a matrix into slices of at most `max_elements`, or else of `min_rows`."""
    return split_by_length(n_rows, max(min_rows, max_elements // max(1, n_columns)))


def split_evenly(count: int, n_slices: int) -> list[slice]:
    """Split range(count) into `n_slices` slices whose lengths differ by at most 1."""
    return [
        slice(count * index // n_slices, count * (index + 1) // n_slices)
        for index in range(n_slices)
    ]
