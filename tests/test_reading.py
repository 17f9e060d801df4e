import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import make_rows, write_jsonl

from protositex import Columns, Document, Span, UserError, read_documents, read_texts
from protositex.data.splits import draw_validation, read_splits

ROWS = [
    {"id": "a", "text": "Kind staff, cold soup.", "labels": ["food", "staff"]},
    {"id": "b", "text": "Café ☕", "labels": ["food"]},
]
EXPECTED = [Document(row["id"], row["text"], tuple(row["labels"])) for row in ROWS]


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a.jsonl.gz", gzip.compress("\n".join(map(json.dumps, ROWS)).encode(), mtime=0)),
        ("a.csv", 'id,text,labels\na,"Kind staff, cold soup.",staff;food\nb,Café ☕,food\n,,\n \n'),
        ("a.csv", "ID; Text ;Labels\na;Kind staff, cold soup.;food, staff\nb;Café ☕;food\n"),
        ("a.csv", 'id,text,food,staff,stars\na,"Kind staff, cold soup.",1,1,4\nb,Café ☕,1,0,1\n'),
        (
            "a.tsv",
            "id\ttext\tlabels\na\tKind staff, cold soup.\t['food', 'staff']\nb\tCafé ☕\tfood",
        ),
    ],
    ids=["jsonl", "gzip", "csv", "semicolons", "flag-columns", "tsv"],
)
def test_each_text_format_gives_the_same_documents(tmp_path, name, content):
    assert read_documents(saved(tmp_path, name, content)) == EXPECTED


def test_parquet_rows_may_each_have_spans_or_not(tmp_path):
    spans = [[{"start": 0, "end": 10, "labels": ["staff"]}], None]
    pq.write_table(
        pa.Table.from_pylist(ROWS).append_column("spans", [spans]), tmp_path / "a.parquet"
    )
    first, second = read_documents(tmp_path / "a.parquet")
    assert first.spans == (Span(0, 10, ("staff",)),)
    assert second == EXPECTED[1]


def test_a_spreadsheet_cell_is_one_unchanged_document(tmp_path):
    content = '\ufefftext,label\r\n"One,\r\n""two""",NA\r\nnull,007\r\n'
    assert read_documents(saved(tmp_path, "a.csv", content)) == [
        Document(1, 'One,\r\n"two"', ("NA",)),
        Document(2, "null", ("007",)),
    ]


def test_flags_name_other_columns_and_encodings(tmp_path):
    path = saved(tmp_path, "a.csv", 'key,review,topic\n7,Café,"Home, Garden"\n'.encode("cp1252"))
    columns = Columns(
        id_column="key",
        text_column="review",
        label_column="topic",
        label_separator="none",
        encoding="cp1252",
    )
    assert read_documents(path, columns) == [Document("7", "Café", ("Home, Garden",))]


def test_no_labels_is_not_the_same_as_not_labelled(caplog):
    rows = [{"text": "a", "labels": []}, {"text": "b"}]
    with pytest.raises(UserError, match=r"document 2: .*--blank-labels"):
        read_documents(rows)
    assert [one.labels for one in read_documents(rows, Columns(blank_labels="none"))] == [(), ()]
    assert [one.text for one in read_documents(rows, Columns(blank_labels="skip"))] == ["a"]
    assert "Left out 1 row of" in caplog.text


def span_row(text, start, end, label="food"):
    spans = [{"start": start, "end": end, "labels": [label]}]
    return json.dumps({"text": text, "labels": ["food"], "spans": spans})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "labels": []}\n{"text": ', "line 2: not JSON"),
        ("a.jsonl", '{"review": "a", "labels": []}', "line 1: .*--text-column"),
        ("a.jsonl", '{"text": "a", "topic": "food"}', "--label-column"),
        ("a.jsonl", '{"text": "a\\ud83d", "labels": []}', "line 1: .*surrogate"),
        ("a.jsonl", span_row("🙂🙂 cold soup", 5, 14), "line 1: .*UTF-16"),
        ("a.jsonl", span_row("cold soup", 0, 4, "staff"), "'staff', which its document lacks"),
        ("a.csv", 'text,label\nok,a\n"open,b\nnext,c\n', "line 3: broken quotes"),
        ("a.csv", "text,label\nOne, two,a\n", "line 2: more cells"),
        ("a.csv", "text,label,\nOne, two,a\nThree,b\n", "line 2: a cell lies past"),
        ("a.csv", "text,label,\nThree,b\nOne, two,a\n", "line 3: .*give its column a name"),
        ("a.csv", 'text,label\nx,"Home, Garden"\n', "--label-separator"),
        ("a.csv", "text,labels\nx,['a' 'b']\n", "line 2: cannot read"),
        ("a.csv", "text,food\n" + "x,1\n" * 20 + "x,2\n", "line 22: column 'food'"),
        ("a.csv", b"text,label\nCaf\xe9,a\n", "--encoding"),
        ("a.csv", "text,label\n", "no labelled rows"),
        ("a.csv", "text,topic,verified\nx,food,1\n", "--label-column"),
        ("a.csv", "text,Category,verified,paid\nx,food,1,0\n", "--label-column"),
        ("a.csv", ",review,label\n0,x,a\n1,y,b\n", "columns 'review', 'label'"),
        ("a.tsv", 'text\tlabel\n"Big\ta\nscreen 12"\tb\n', "line 2: .*--no-quoting"),
        ("a.jsonl", '{"text": "a", "labels": [0, 1, 0]}', "0s and 1s"),
        ("a.jsonl", span_row("🙂🙂🙂🙂 cold soup, kind staff.", 9, 18), "shifted"),
        ("a.parquet", "not parquet", "cannot read"),
        ("a.docx", "", r"\.jsonl"),
    ],
)
def test_bad_input_names_the_place_and_the_remedy(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_documents(saved(tmp_path, name, content))


def test_prediction_input_needs_no_labels_and_keeps_empty_texts(tmp_path):
    path = saved(tmp_path, "a.csv", "id,text\na,x\nb,\nc,y\n")
    assert [(one.id, one.text) for one in read_texts(path)] == [("a", "x"), ("b", ""), ("c", "y")]


def test_an_empty_line_of_a_lone_column_is_a_row(tmp_path):
    assert [one.text for one in read_texts(saved(tmp_path, "a.csv", "text\na\n\nb\n"))] == [
        "a",
        "",
        "b",
    ]


def test_quotes_can_be_plain_text_and_label_columns_can_be_listed(tmp_path):
    path = saved(tmp_path, "a.tsv", 'text\tfood\tbed\tverified\n"Great" soup\tyes\tno\t1\n')
    columns = Columns(quoting=False, label_column="food,bed")
    assert read_documents(path, columns) == [Document(1, '"Great" soup', ("food",))]


def test_a_span_after_emoji_is_read_in_code_points_and_checked_against_its_text():
    row = json.loads(span_row("🙂🙂 cold soup, kind staff", 3.0, 12.0))
    assert read_documents([row])[0].spans == (Span(3, 12, ("food",)),)
    row["spans"][0]["text"] = "kind staff"
    with pytest.raises(UserError, match="selects 'cold soup'"):
        read_documents([row])


def test_splits_are_never_read_as_one(data):
    with pytest.raises(UserError, match="several splits"):
        read_documents(data)


def test_validation_labels_spelt_otherwise_stop_the_run():
    with pytest.raises(UserError, match=r"'Meal'.*'food'"):
        read_splits(ROWS, Columns(), 0, validation=[{"text": "new", "labels": ["Meal"]}])


def test_a_split_may_be_a_folder_of_files(tmp_path):
    (tmp_path / "train").mkdir()
    write_jsonl(tmp_path / "train" / "1.jsonl", ROWS[:1])
    write_jsonl(tmp_path / "train" / "2.jsonl", ROWS[1:])
    write_jsonl(tmp_path / "validation.jsonl", [ROWS[0], {"text": "new", "labels": []}])
    splits = read_splits(tmp_path, Columns(), seed=0)
    assert splits.train == EXPECTED
    assert [one.text for one in splits.validation] == ["new"]


def test_drawn_validation_is_stratified_and_leaves_scarce_labels_in_training():
    sizes = {"common": 200, "fair": 40, "five": 5, "one": 1}
    documents = [Document(n, "", (label,)) for label, size in sizes.items() for n in range(size)]
    drawn = [documents[at].labels[0] for at in draw_validation(documents, seed=0).nonzero()[0]]
    assert {label: drawn.count(label) for label in sizes} == {
        "common": 30,
        "fair": 6,
        "five": 0,
        "one": 0,
    }


def test_validation_keeps_one_row_of_each_text_that_no_other_split_has(tmp_path, caplog):
    texts = {"train": ["a b"], "validation": ["A  b", "new", "New", "held"], "test": ["held"]}
    for split, own in texts.items():
        write_jsonl(tmp_path / f"{split}.jsonl", [{"text": text, "labels": ["x"]} for text in own])
    splits = read_splits(tmp_path, Columns(), seed=0)
    assert [[one.text for one in own] for own in vars(splits).values()] == [
        ["a b"],
        ["new"],
        ["held"],
    ]
    assert "Left out 3 validation rows" in caplog.text


def test_the_fingerprint_follows_the_documents():
    rows = make_rows(30, 0)
    changed = [*rows[:-1], {"id": rows[-1]["id"], "text": rows[-1]["text"], "labels": ["other"]}]
    first, again, other = (
        read_splits(one, Columns(), 0).fingerprint() for one in (rows, rows, changed)
    )
    assert first == again != other
