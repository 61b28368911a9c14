import pytest

from covey.table.reading import read_source


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to table.csv and calls `read_source` on it."""

    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_source(path, **options)

    return write_and_read
