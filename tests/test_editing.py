import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxer.documents import read_json
from sandboxer.editing import JsonEditor, edit_json
from sandboxer.errors import InputError


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"a": [1]}', '{"a": [1, 2]}'),
        ('{"a": [1,],}', '{"a": [1, 2,],}'),
        ('{"a": [\n\t1 // é, ]\n]}', '{"a": [\n\t1, // é, ]\n\t2\n]}'),
        ('{\r\n\t"a": [],\r\n\t"b": 1e+5\r\n}', '{\r\n\t"a": [\r\n\t\t2\r\n\t],\r\n\t"b": 1e+5\r\n}'),
        ('{"a": [\r\n 1, // x\r\n]}', '{"a": [\r\n 1, // x\r\n 2,\r\n]}'),
    ],
)
def test_an_item_is_added_in_the_files_style_and_removed_without_trace(before, after):
    editor = JsonEditor(before, "file")
    editor.append(["a"], 2)
    assert editor.text == after
    editor.delete(["a", len(editor.data["a"]) - 1])
    assert editor.text == before


def test_missing_objects_are_made_on_the_way():
    editor = JsonEditor("// mine", "file")
    editor.append(["a", "b"], 1)
    assert editor.text == "// mine\n" + json.dumps({"a": {"b": [1]}}, indent=2) + "\n"


GAPS = st.sampled_from(["", " ", "\n  ", " /* ,] */ ", " // ,]\n", "\r\n\t"])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(gaps=st.lists(GAPS, min_size=7, max_size=7), trailing=st.booleans(), index=st.integers(0, 2))
def test_edits_change_only_their_value_and_keep_every_comment(gaps, trailing, index):
    text = ('[{}"é,]"{},{}1{},{}2{}' + "," * trailing + "{}]").format(*gaps)
    editor, expected = JsonEditor(text, "file"), ["é,]", 1, 2]
    del expected[index]
    editor.delete([index])
    assert editor.data == expected
    editor.append([], {"k": [3]})
    editor.set([0], None)
    editor.delete([1])
    assert editor.data == [None, {"k": [3]}]
    assert [editor.text.count(mark) for mark in ("/* ,] */", "// ,]")] == [
        text.count(mark) for mark in ("/* ,] */", "// ,]")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_encoding_is_kept(tmp_path, encoding, mark):
    file = tmp_path / "file"
    file.write_bytes(f'{mark}{{"é": 1}}'.encode(encoding))
    with edit_json(file) as editor:
        editor.set(["é"], "ü")
    assert file.read_bytes() == f'{mark}{{"é": "ü"}}'.encode(encoding)


@pytest.mark.parametrize("text", ['{"a": [', '{"a": [], "a": []}', '{"a": 1}', "[]"])
def test_a_file_that_cannot_be_edited_safely_is_untouched(tmp_path, text):
    file = tmp_path / "file"
    file.write_text(text)
    with pytest.raises(InputError, match=str(file)), edit_json(file) as editor:
        editor.append(["a"], 1)
    assert file.read_text() == text


def test_another_programs_change_is_not_overwritten(tmp_path):
    file = tmp_path / "file"
    with pytest.raises(InputError, match="another program"), edit_json(file) as editor:
        editor.set(["a"], 1)
        file.write_text("[]")
    assert file.read_text() == "[]"


def test_concurrent_edits_all_land(tmp_path):
    def add(number):
        with edit_json(tmp_path / "file") as editor:
            editor.append(["a"], number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert sorted(read_json(tmp_path / "file")["a"]) == list(range(16))
