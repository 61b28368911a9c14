"""A corrupt file yields a table or a single-line ReadError."""

import gzip
import re
from datetime import date
from random import Random

import numpy as np
import polars as pl
import pytest

from covey.table.reading import ReadError, open_stream, read_source
from tests.table.reading.test_files import ENCODED_FILES, capture_bytes, edit_sheet_xml, make_npy

TABLE = pl.DataFrame(
    {
        "count": range(40),
        "word": ["x", "a,b", None, "é"] * 10,
        "amount": [1.5, None] * 20,
        "flag": [True, False] * 20,
        "day": [date(2024, 1, 2)] * 40,
    }
)
CSV = TABLE.write_csv().encode()
PARQUET = capture_bytes(
    lambda file: TABLE.write_parquet(file, compression="uncompressed", row_group_size=20)
)
PAGE_VALUE_COUNT_PATTERN = re.compile(
    rb"\x2c\x15(.)", re.DOTALL
)  # In Thrift, odd bytes are negative numbers.
RECORDS = np.array([(1, "abc", b"b", 5)] * 9, "i4,U3,S1,M8[s]")


def corrupt_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        offset = random.randrange(len(data))
        replacement = random.choice(
            [random.randbytes(1), random.randbytes(1), b'"', b",", b"\n", b"9"]
        )
        data[offset : offset + random.choice([1] * 8 + [0, 4])] = replacement
    return bytes(data)


def corrupt_parquet(random):
    """Return corrupt Parquet bytes with no negative page value count, on which polars aborts."""
    while True:
        data = corrupt_bytes(PARQUET, random)
        if not any(count[0] % 2 for count in PAGE_VALUE_COUNT_PATTERN.findall(data)):
            return data


def read_last_partition(path):
    """Read every partition of `path` and return the last."""
    return [partition() for partition in open_stream(path, piece_bytes=500).pieces][-1]


CORRUPTION_CASES = {
    "csv": (lambda random: corrupt_bytes(CSV, random), read_source, 30),
    "csv in pieces": (lambda random: corrupt_bytes(CSV * 2, random), read_last_partition, 20),
    "utf-16": (lambda random: corrupt_bytes(ENCODED_FILES["utf-16"], random), read_source, 20),
    "gzip": (lambda random: corrupt_bytes(gzip.compress(CSV, mtime=0), random), read_source, 30),
    "zip": (lambda random: corrupt_bytes(ENCODED_FILES["zip"], random), read_source, 50),
    "workbook": (lambda random: corrupt_bytes(ENCODED_FILES["workbook"], random), read_source, 30),
    "sheet": (
        lambda random: edit_sheet_xml(
            ENCODED_FILES["workbook"], lambda xml: corrupt_bytes(xml, random)
        ),
        read_source,
        50,
    ),
    "parquet": (corrupt_parquet, read_source, 400),
    "parquet in pieces": (corrupt_parquet, read_last_partition, 50),
    "npy": (lambda random: corrupt_bytes(make_npy(np.eye(3)), random), read_source, 100),
    "npy of records": (lambda random: corrupt_bytes(make_npy(RECORDS), random), read_source, 100),
}


@pytest.mark.parametrize(
    ("make_content", "read_file", "n_trials"), CORRUPTION_CASES.values(), ids=CORRUPTION_CASES
)
def test_corrupt_file_is_read_or_raises_read_error(
    tmp_path, capfd, monkeypatch, make_content, read_file, n_trials
):
    monkeypatch.setattr("covey.table.reading.parquet._MAX_FETCH_BYTES", len(PARQUET) // 2)
    errors = []
    for seed in range(n_trials):
        (path := tmp_path / f"{seed}.bin").write_bytes(make_content(Random(seed)))
        try:
            result = read_file(path)
        except ReadError as error:
            errors.append(str(error))
        else:
            assert result.table.height > 0
            assert result.as_typed().shape == result.table.shape
    assert errors
    assert all(error.isprintable() for error in errors)
    stdout, stderr = capfd.readouterr()
    assert stdout == ""
    # polars prints a Rust panic to stderr before it raises.
    assert stderr == "" or make_content is corrupt_parquet
