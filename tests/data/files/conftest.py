import pytest


@pytest.fixture
def write_file(tmp_path):
    def write_file(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
