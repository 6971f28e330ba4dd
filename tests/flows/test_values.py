"""YAML files and `--set` values mean what their writers meant."""

import pytest

from cavvy import InputError
from cavvy.inputs import read_yaml
from cavvy_flows.assignments import read_assignments

VALUES = [
    ("3e-4", 0.0003),
    ("1e6", 1_000_000),
    ("2.5E5", 250_000),
    ("100_000", 100_000),
    ("1.0", 1.0),
    ("-1", -1),
    ("False", False),
    ("null", None),
    ("[64,64]", [64, 64]),
    ("{width: 1e3}", {"width": 1000}),
    ("hard[update_freq=10]", "hard[update_freq=10]"),
    ("lin_0.001", "lin_0.001"),
    ("envs/maze.py:Maze", "envs/maze.py:Maze"),
    ("no", "no"),
    ("2024-01-02", "2024-01-02"),
    ("'10'", "10"),
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "file.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


@pytest.mark.parametrize(("text", "value"), VALUES)
def test_a_value_is_the_same_in_a_file_and_in_a_flag(text, value, read):
    for found in (read(f"key: {text}").data, read_assignments("--set", [f"key={text}"])):
        assert found == {"key": value}
        assert type(found["key"]) is type(value)


@pytest.mark.parametrize("text", ["a: b", "#1", "*star", "!bang", "50% # off", "a=b", "_"])
def test_a_flag_keeps_text_that_yaml_would_misread(text):
    assert read_assignments("--set", [f"key={text}"]) == {"key": text}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["gamma=0.9", "gamma=0.8"], "gives 'gamma' twice"),
        (["gamma"], "takes KEY=VALUE"),
        (["gamma="], "takes KEY=VALUE"),
        (["hidden=[64,"], r"Could not read \[64,"),
    ],
)
def test_a_bad_assignment_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        read_assignments("--set", texts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings_change_nothing(encoding, newline, read):
    document = read(newline.join(["# note", "a:", "  b: café", ""]).encode(encoding))
    assert document.data == {"a": {"b": "café"}}
    assert document.lines == {"a": 2, "a.b": 3}


def test_a_name_or_tag_that_looks_like_a_number_stays_as_written(read):
    found = read("name: 007\ntags: [1e-3, 1.10]\nrate: 1e-3").data
    assert found == {"name": "007", "tags": ["1e-3", "1.10"], "rate": 0.001}


def test_a_merge_gives_a_separate_copy_whose_own_keys_win(read):
    document = read("a: &a\n  x: 1\n  y: [2]\nb:\n  x: 3\n  <<: *a\n")
    assert document.data == {"a": {"x": 1, "y": [2]}, "b": {"x": 3, "y": [2]}}
    assert document.data["a"]["y"] is not document.data["b"]["y"]
    assert document.lines["b.y"] == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: 'a' was already given on line 1"),
        ("a:\n\tb: 1", "line 2: YAML does not allow a tab"),
        ("a: 1\nb: [1, 2\nc: 3", r"line 3: .*\(line 2\)"),
        ("a: 1\n---\nb: 2", "line 2: .*single document"),
        ("a:\xa01\nb: 2", "line 2: .*no-break space"),
        ("a: *missing", "line 1: .*undefined alias"),
        ("a: &a [*a]", "line 1: this value contains itself"),
        ("a: &a {<<: *a}", "line 1: this value contains itself"),
        ("a: !!int many", "line 1: 'many' is not a valid int"),
        ("a: 1\nb: caf\xe9".encode("cp1252"), "line 2: .*Save the file as UTF-8"),
        ("a: 1\nb: \x07", "line 2: .*special characters"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(content, message, read):
    with pytest.raises(InputError, match=f"file.yaml, {message}"):
        read(content)


def test_a_python_tag_is_refused_and_not_run(read, tmp_path):
    folder = tmp_path / "made"
    with pytest.raises(InputError, match="line 1: the tag !!python/object/apply"):
        read(f"a: !!python/object/apply:os.mkdir ['{folder}']")
    assert not folder.exists()


def test_aliases_cannot_expand_without_bound(read):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 9)]
    with pytest.raises(InputError, match="more than 50,000 values"):
        read("\n".join(["a0: &a0 x", *levels]))
