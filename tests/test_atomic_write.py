import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from activesearch.files import write_atomic


def test_concurrent_writers_leave_one_complete_private_file(tmp_path):
    path, contents = tmp_path / "memory.npz", [bytes([value]) * 100_000 for value in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda data: write_atomic(path, data), contents))
    assert path.read_bytes() in contents
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)


def test_temporary_files_do_not_accumulate(tmp_path):
    path, stale_path = tmp_path / "zones.json", tmp_path / "zones.json.x1y2.new"
    stale_path.touch()
    os.utime(stale_path, (0, 0))
    path.mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomic(path, b"{}")
    assert list(tmp_path.iterdir()) == [path]
