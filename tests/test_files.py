import pytest

from activesearch import files
from activesearch.errors import InputError


@pytest.mark.parametrize("contents", [b"s3 cret", b"\ns3 cret\n  \n", b"\xef\xbb\xbfs3 cret\r\n\r\n"])
def test_read_secret_ignores_blank_lines_bom_and_crlf(contents, tmp_path):
    (tmp_path / "secret").write_bytes(contents)
    assert files.read_secret(tmp_path / "secret", "a password") == "s3 cret"


@pytest.mark.parametrize("contents", ["s3cret".encode("utf-16"), b"s\x003\x00", b"admin\ns3cret\n", None])
def test_invalid_secret_file_error_names_file_but_not_contents(contents, tmp_path):
    if contents:
        (tmp_path / "secret").write_bytes(contents)
    with pytest.raises(InputError, match=r"secret.* a password") as error:
        files.read_secret(tmp_path / "secret", "a password")
    assert "s3cret" not in str(error.value)
