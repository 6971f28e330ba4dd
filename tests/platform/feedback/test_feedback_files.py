import csv
import json
import unicodedata

import pytest

from cavvy import InputError
from cavvy.feedback import exchange, export_records, give, import_records, records, undo
from tests.platform.rated import dials

TEXTS = ["=1+1", "'=1+1", "''@x", "'plain'", " -1", 'a\r\nb,"c";\td ', "né 猫\u2028\0", "NA", "007"]
HEADER = "rater,kind,target_1,target_2,value,ranks\n"


@pytest.fixture(autouse=True)
def dataset(workspace):
    dials()


@pytest.fixture
def load(tmp_path):
    def call(contents, **options):
        path = tmp_path / "given"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return import_records(path, **options)

    return call


def move(monkeypatch, tmp_path):
    monkeypatch.setenv("CAVVY_HOME", str(tmp_path / "other"))
    dials()


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_every_kind_comes_back_unchanged(suffix, tmp_path, monkeypatch):
    for text in TEXTS:
        give("text", "dials/0@1", rater="=cmd()", text=text)
    give("rating", "dials", rater="ann", value=-1.234)
    give("ranking", ["dials/0", "dials/1", "dials/2"], rater="ann", ranks=[2, 1, 2])
    give("comparison", ["dials/0@1:3", "dials/1@0:2"], rater="ann", skip=True)
    give("comparison", ["dials/0", "dials/1"], rater="bot", scripted=True, ranks=[1, 2])
    give("correction", "dials/0@1", rater="ann", action=0)
    give("demonstration", "dials/3", rater="ann")
    give("feature_selection", "dials/0@1", rater="ann", features=["=a|b", "c, d"])
    give("feature_preference", "dials", rater="ann", features=["b", "a"])
    before, path = [record.to_json() for record in records()], tmp_path / f"all.{suffix}"
    assert export_records(path) == len(before)
    assert import_records(path) == []
    move(monkeypatch, tmp_path)
    import_records(path)
    assert [record.to_json() for record in records()] == before


def test_no_cell_is_a_live_formula(tmp_path):
    for text in ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1"]:
        give("text", "dials", rater="=cmd()", text=text)
    export_records(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row[key][0] for row in rows for key in ("text", "rater")} == {"'"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_spreadsheets_file_is_read(load, encoding):
    text = (
        "My ratings;;;;;\r\nRater; KIND;Target 1;Target 2;Value;Ranks;Scripted;Notes\r\n"
        'Zoë;Rating;dials/0;;"4,5";;FALSE;mine\r\n'
        ';;;;;\r\n;COMPARISON;dials/0 ;dials/1;;"2,1";No\r\n'
    )
    found = load(text.encode(encoding), rater="bob")
    assert [(own.rater, own.payload) for own in found] == [
        ("Zoë", {"value": 4.5}),
        ("bob", {"ranks": [2, 1]}),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("ann,rating,dials/9,,1,", "are 0 to 5"),
        ('ann,rating,dials/1,,"1,000",', "could be two numbers"),
        ("ann,rating,dials/1,,good,", "finite number"),
        ("ann,rating,dials/0,,2,", "Line 2 has the same rater and question"),
        ("ann,comparison,dials/1,dials/2,,", "'ranks' should be"),
        ("#ann,rating,dials/1,,1,", "a comment or an answer"),
        (",rating,dials/1,,1,", "names no rater"),
        ("ann,rating,dials/1,,1,,extra", "column with no name"),
        ('ann,rating,"dials/1', "not CSV"),
    ],
)
def test_a_bad_row_is_named_by_line_and_nothing_is_imported(load, row, message):
    with pytest.raises(InputError, match=f"line 4: .*{message}"):
        load(f"{HEADER}ann,rating,dials/0,,1,\n\n{row}\n")
    assert records() == []


def test_lines_are_counted_through_texts_and_in_json(load):
    with pytest.raises(InputError, match="line 4: There is no kind"):
        load('kind,target,text\ntext,dials,"two\nlines"\ntxt,dials,x\n', rater="ann")
    good = '{"kind": "rating", "rater": "ann", "targets": ["dials/0"], "value": "3"}\r\n'
    with pytest.raises(InputError, match="line 3: That is not JSON"):
        load(good + "\r\n{oops\r\n")
    assert [own.payload for own in load(good * 2)] == [{"value": 3}]


@pytest.mark.parametrize(
    "edit",
    [
        {"scripted": False},
        {"scripted": False, "rater": "ann"},
        {"scripted": False, "id": None},
        {"scripted": False, "id": None, "rater": "ann"},
        {"scripted": None, "id": "mine", "rater": "ann"},
    ],
)
def test_an_import_cannot_pass_a_scripted_label_off(load, edit):
    record = give("rating", "dials/0", rater="scripted", scripted=True, value=1)
    with pytest.raises(InputError, match="is scripted"):
        load(json.dumps(record.to_json() | edit))
    assert records(scripted=False) == []


def test_a_scripted_label_stays_so_elsewhere_without_its_flag(load, tmp_path, monkeypatch):
    row = give("rating", "dials/0", rater="scripted", scripted=True, value=1).to_json()
    move(monkeypatch, tmp_path)
    assert load(json.dumps(row | {"scripted": None, "rater": "ann"}))[0].scripted


def test_an_import_alters_no_stored_or_later_answer(load):
    old = give("rating", "dials/0", rater="ann", value=1).to_json()
    with pytest.raises(InputError, match="Another answer has this id"):
        load(json.dumps(old | {"payload": {"value": 2}}))
    new = give("rating", "dials/0", rater="ann", value=3)
    assert load(json.dumps(old | {"id": None})) == []
    assert records() == [new]


def test_importing_an_undated_row_again_does_not_undo_a_change_of_mind(load):
    text = "rater,kind,target,value,context\nann,rating,dials/0,1,at home\n"
    load(text)
    changed = give("rating", "dials/0", rater="ann", value=3)
    assert (load(text), records()) == ([], [changed])


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_an_older_download_does_not_bring_back_what_was_undone(suffix, load, tmp_path):
    kept = give("rating", "dials/0", rater="ann", value=1)
    give("rating", "dials/0", rater="ann", value=2)
    give("comparison", ["dials/0", "dials/1"], rater="ann", ranks=[1, 2])
    export_records(path := tmp_path / f"older.{suffix}")
    undo(rater="ann"), undo(rater="ann")
    assert import_records(path) == load(f"{HEADER}ann,comparison,dials/1,dials/0,,2 1\n") == []
    assert records() == [kept]
    later = f"time,{HEADER}2999-01-01,ann,rating,dials/0,,2,\n,bob,rating,dials/0,,2,\n"
    assert len(load(later)) == 2
    assert give("comparison", ["dials/0", "dials/1"], rater="ann", ranks=[1, 2]) in records()


@pytest.mark.parametrize("text", ["", "\ufeff \r\n", "# Nothing yet\n", HEADER, f"{HEADER},,,,,\n"])
def test_a_file_without_answers_is_refused(load, text):
    with pytest.raises(InputError, match="has no answers"):
        load(text)


def test_a_correction_that_changes_nothing_comes_back_only_from_a_download(load):
    row = {"rater": "ann", "kind": "correction", "targets": "dials/0@4", "action": 1}
    with pytest.raises(InputError, match=r"line 1: .*the action that was taken"):
        load(json.dumps(row))
    assert len(load(json.dumps(row | {"id": "stored-before"}))) == 1


@pytest.mark.parametrize(
    "text",
    [
        '# Columns: rater,kind\nrater,kind,target,text\n# So,"far\nZoë,text,élan/0,"été\n# 2"\n',
        '// Mine\n{"Rater": "Zoë", "Kind": "Text", "Targets": "élan/0", "Text": "été\\n# 2"}\n#',
    ],
)
def test_comments_and_decomposed_accents_change_nothing(load, text):
    dials("élan")
    [record] = load(unicodedata.normalize("NFD", text))
    assert (record.rater, str(record.targets[0])) == ("Zoë", "élan/0")
    assert record.payload == {"text": "été\n# 2"}


def test_a_misspelt_column_is_refused(load):
    with pytest.raises(InputError, match="Did you mean 'scripted'"):
        load("kind,target,value,scriptd\nrating,dials,1,true", rater="ann")


def test_a_file_over_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(exchange, "LARGEST_FILE", 2**20)
    with pytest.raises(InputError, match="over 1 MiB"):
        load(b" " * (2**20 + 1))
