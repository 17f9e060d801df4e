"""The tables that `predict` and `explain` write."""

import csv
import json
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import call, write_jsonl

import protositex
from protositex.data import writing
from protositex_cli import options
from tracking import s3

TEXTS = [
    "we left. the soup was so cold.",
    "",
    'the "bed",\r\nso nice é\x1b',
    "the soup was so cold.",
]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "{=1}", "<r>a&b</r>", "_x0041_"]


def read_back(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.fixture
def source(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        rows = [[f"00{n}", text, "mine"] for n, text in enumerate(TEXTS)]
        csv.writer(file, delimiter=";").writerows([["Reviews"], ["Code", "Text", "labels"], *rows])
    return tmp_path / "in.csv"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_a_table_has_the_inputs_columns_then_each_labels(source, trained, model, suffix, capsys):
    out = source.with_stem("out").with_suffix(suffix)
    assert call("explain", trained(), source, "--out", out) == 0
    assert "no labels, in 1 row of 4" in capsys.readouterr().err
    assert [one.text for one in protositex.read_texts(out)] == TEXTS
    rows, records = read_back(out), model.explain(TEXTS)
    assert list(rows[0])[:5] == ["Code", "Text", "labels", "predicted_labels", "food_decision"]
    assert [row["Code"] for row in rows] == ["000", "001", "002", "003"]
    for row, record in zip(rows, records, strict=True):
        assert (row["predicted_labels"] or "") == "; ".join(record["labels"])
        for label in model.labels:
            assert int(row[f"{label}_decision"]) == (label in record["labels"])
            assert float(row[f"{label}_score"]) == pytest.approx(record["scores"][label])
    cited = records[0]["prototypes"][records[0]["evidence"][0]["clauses"][0]["prototype"]]
    assert rows[0]["food_clause"] == "the soup was so cold." and not rows[0]["room_clause"]
    assert rows[0]["food_theme"] == cited["name"]
    assert rows[0]["food_exemplar"] == cited["exemplars"][0]["text"]


def test_a_single_label_model_also_gives_its_choices_reasons_first(source, trained):
    out = source.with_stem("out")
    assert call("predict", trained(multi_label=False), source, "--out", out, "--top-k", 2) == 0
    first, blank, *_ = read_back(out)
    assert first["predicted_labels"] == first["top1_label"] == "food"
    assert first["predicted_clause"] == first["top1_clause"] != first["top2_clause"]
    assert "top3_label" not in first and "food_score" not in first
    assert blank["predicted_labels"] == blank["predicted_clause"] == ""


def test_versus_adds_the_closest_clause(tmp_path, trained):
    out = tmp_path / "out.parquet"
    assert call("explain", trained(), "--text", TEXTS[3], "--versus", "room", "--out", out) == 0
    (row,) = read_back(out)
    assert row["versus_clause"] == row["text"] and row["versus_shortfall"] > 0


def test_no_cell_becomes_a_formula(tmp_path, trained):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": x, "=B1": "-5"} for x in FORMULAS])
    for name in ("out.csv", "out.xlsx"):
        assert call("predict", trained(), source, "--out", tmp_path / name) == 0
    rows = read_back(tmp_path / "out.csv")
    assert [row["text"] for row in rows] == [f"'{x}" for x in FORMULAS[:6]] + FORMULAS[6:]
    assert rows[0]["'=B1"] == "-5"
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for column in sheet["A:B"] for cell in column} == {"s"}
    assert [one.text for one in protositex.read_texts(tmp_path / "out.xlsx")] == FORMULAS


def test_parquet_columns_keep_their_types(tmp_path, trained):
    columns = {
        "text": pa.array(["a", None]).dictionary_encode(),
        "long": [2**60 + 1, None],
        "price": [Decimal("1.10"), None],
        "at": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "day": [date(2024, 3, 1), None],
        "nested": [{"a": [1]}, None],
    }
    pq.write_table(pa.table(columns), source := tmp_path / "in.parquet")
    for name in ("out.parquet", "out.xlsx"):
        assert call("predict", trained(), source, "--out", tmp_path / name) == 0
    assert pq.read_table(tmp_path / "out.parquet", columns=[*columns]) == pq.read_table(source)
    row = read_back(tmp_path / "out.xlsx")[0]
    assert (row["long"], row["price"], row["day"]) == (str(2**60 + 1), 1.1, datetime(2024, 3, 1))
    assert json.loads(row["nested"]) == {"a": [1]}


def test_a_column_that_changes_late_is_not_lost(tmp_path, trained, monkeypatch):
    monkeypatch.setattr(writing, "CELLS_AT_ONCE", 1)
    rows = [{"text": "a", "id": 1, "n": 1}, {"text": "b", "id": "x", "n": 2.5, "tags": ["t"]}]
    source, out = write_jsonl(tmp_path / "in.jsonl", rows), tmp_path / "out.parquet"
    assert call("predict", trained(), source, "--out", out) == 0
    kept = pq.read_table(out, columns=["id", "n", "tags"]).to_pydict()
    assert kept == {"id": ["1", "x"], "n": [1, 2.5], "tags": [None, ["t"]]}


def test_earlier_results_are_neither_replaced_nor_taken_for_labels(tmp_path, trained):
    rows = [{"text": TEXTS[3], "a": 1, "b": 0}]
    source, once, twice = (tmp_path / name for name in ("in.jsonl", "1.csv", "2.csv"))
    assert call("predict", trained(), write_jsonl(source, rows), "--out", once) == 0
    assert call("predict", trained(), once, "--out", twice, "--threshold", 1) == 0
    (row,) = read_back(twice)
    assert (row["food_decision"], row["food_decision_2"]) == ("1", "0")
    assert protositex.read_documents(once)[0].labels == ("a",)


def test_a_table_with_no_rows_keeps_its_header(tmp_path, trained, capsys):
    (tmp_path / "in.csv").write_text("id,text,\n")
    assert call("predict", trained(), tmp_path / "in.csv", "--out", tmp_path / "o.parquet") == 0
    assert pq.read_schema(tmp_path / "o.parquet").names[:3] == ["id", "text", "predicted_labels"]
    assert "has no rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "name", "message"),
    [
        ({"text": "a", "note": "a" * 40_000}, "o.xlsx", "line 2: column 'note' is longer"),
        ({"txt": "a"}, "o.csv", "line 2: no 'text'"),
        ({"txt": "a"}, "o.jsonl", "line 2: no 'text'"),
    ],
)
def test_a_bad_row_is_found_before_the_model_loads(tmp_path, capsys, row, name, message):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a"}, row])
    assert call("predict", tmp_path / "no-model", source, "--out", tmp_path / name) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_run_that_fails_midway_leaves_the_earlier_table(source, model, monkeypatch, suffix):
    records = model.explain(TEXTS[:2])

    def interrupted(*arguments):
        yield from records
        raise KeyboardInterrupt

    monkeypatch.setattr(options, "load_model", lambda _: (model, None))
    monkeypatch.setattr(model, "stream_explanations", interrupted)
    (out := source.with_stem("out").with_suffix(suffix)).write_text("earlier")
    assert call("predict", "model", source, "--out", out) == 130
    assert out.read_text() == "earlier" and sorted(out.parent.iterdir()) == [source, out]


def test_a_table_goes_from_s3_to_s3(tmp_path, source, trained, s3_folder):
    s3.upload(source, f"{s3_folder}/in.csv")
    assert call("predict", trained(), f"{s3_folder}/in.csv", "--out", f"{s3_folder}/o.xlsx") == 0
    rows = read_back(s3.download(f"{s3_folder}/o.xlsx", tmp_path / "o.xlsx"))
    assert [row["food_decision"] for row in rows][::3] == [1, 1]
