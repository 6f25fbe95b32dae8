import pytest


@pytest.fixture
def tree(tmp_path):
    """Writes files under a directory that stands in for /, and returns that."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return tmp_path

    return write
