from itertools import count

import pytest

from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a new file and returns its path."""
    file_numbers = count()

    def write_content(content, name=None):
        path = tmp_path / (name or f"table{next(file_numbers)}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_from_content(write_file):
    """A function from file content and read options to a `Dataset`."""
    return lambda content, **options: read_dataset(write_file(content), ReadOptions(**options))


@pytest.fixture
def read_content_rows(read_from_content):
    """A function from file content and read options to the rows of the `Dataset`."""
    return lambda content, **options: read_from_content(content, **options).to_frame().rows()
