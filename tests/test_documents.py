import os

import pytest

from sandboxer.documents import MAX_FILE_BYTES, all_pairs, parse_json, read_json, read_toml, write_atomically
from sandboxer.errors import InputError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_are_read_as_people_save_them(file, encoding):
    file.write_bytes('// note\r\n{"a": ["é // x",], /* b */}\r\n'.encode(encoding))
    assert read_json(file) == {"a": ["é // x"]}
    file.write_bytes('a = "é"\r\n'.encode(encoding))
    assert read_toml(file) == {"a": "é"}
    assert parse_json('{"a": "é"}'.encode(encoding), "payload") == {"a": "é"}


@pytest.mark.parametrize("text", ["", " \n", "// nothing yet\n"])
def test_an_empty_file_is_an_empty_document(file, text):
    file.write_text(text)
    assert read_json(file) == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"é": 1,\n "é" 2}'.encode(), "line 2, column 6"),
        (b'{"a": 1}  \0 {"b": 2}', "NUL"),
        (b'{\n"a": "\xe9"}', "line 2 is not UTF-8"),
        (b"[" * 65 + b"]" * 65, "64 levels"),
        (b"[" * 10**6, "64 levels"),
        (b" " * (MAX_FILE_BYTES + 1), "4 MiB"),
    ],
    ids=["syntax", "nul", "encoding", "deep", "very deep", "large"],
)
def test_a_bad_file_is_refused_by_name_and_cause(file, content, message):
    file.write_bytes(content)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read_json(file)


@pytest.mark.parametrize(("text", "message"), [("a = \n", "line 1"), ("a = " + "[" * 5000, "64 levels")])
def test_bad_toml_is_refused(file, text, message):
    file.write_text(text)
    with pytest.raises(InputError, match=message):
        read_toml(file)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: None])
def test_only_a_regular_file_is_read(file, make):
    make(file)
    with pytest.raises(InputError, match=str(file)):
        read_json(file)


def test_a_repeated_key_keeps_every_value(file):
    file.write_text('{"a": 1, "a": 2}')
    assert read_json(file) == {"a": 2}
    assert all_pairs(read_json(file)) == [("a", 1), ("a", 2)]


@pytest.mark.parametrize("data", [b"", b"{,}", b"[1,]", b"NaN", b"[" * 10**5], ids=range(5))
def test_a_payload_must_be_strict_json(data):
    with pytest.raises(InputError, match=r"payload is not valid JSON.*line 1 column"):
        parse_json(data, "payload")


def test_half_a_surrogate_pair_does_not_lose_a_payload():
    assert parse_json(rb'"\ud83d \ud83d\ude00 \\ud83d"', "payload") == "\ufffd 😀 \\ud83d"


def test_a_write_keeps_the_mode_and_the_link_and_leaves_nothing_behind(file, tmp_path):
    file.write_text("old")
    file.chmod(0o640)
    link = tmp_path / "link"
    link.symlink_to(file)
    write_atomically(link, b"new")
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (True, "new", 0o640)
    assert set(tmp_path.iterdir()) == {file, link}


def test_a_failed_write_leaves_nothing_behind(file, tmp_path):
    file.mkdir()
    with pytest.raises(InputError, match="can't be written"):
        write_atomically(file, b"new")
    assert list(tmp_path.iterdir()) == [file]
