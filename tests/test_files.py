"""Files as people save them: each gives the clean file's documents, or a message."""

import json
from datetime import date

import openpyxl
import pytest

from protositex import Columns, Document, Span, UserError, read_documents, read_texts

CELLS = [
    ["id", "text", "labels"],
    ["a", "Kind staff, cold soup.", "food;staff"],
    ["b", "Café ☕\nagain", "food"],
    ["c", "Rude.", "staff"],
]
CLEAN = [Document(key, text, tuple(labels.split(";"))) for key, text, labels in CELLS[1:]]
BODY = 'a,"Kind staff, cold soup.",food;staff\nb,"Café ☕\nagain",food\nc,Rude.,staff\n'
CSV = "id,text,labels\n" + BODY
SEMICOLONS = (
    'id;text;labels\na;Kind staff, cold soup.;food,staff\nb;"Café ☕\nagain";food\nc;Rude.;staff\n'
)


@pytest.fixture
def read(tmp_path):
    def saved_and_read(content, name="a.csv", reader=read_documents, **flags):
        if name.endswith(".xlsx"):
            content.save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode(flags.get("encoding", "utf-8")))
        return list(reader(tmp_path / name, Columns(**flags)))

    return saved_and_read


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


TABLES = {
    "title": "Reviews of March,,\n,,\n" + CSV,
    "details": "# Exported: Monday, 9 March\n# By: the shop\n" + CSV,
    "sep-line": "sep=;\n" + SEMICOLONS,
    "groups": "Review,,Topics\n" + CSV,
    "header": '\ufeff" ID ",TEXT\u00a0,Labels\n' + BODY,
    "empty-rows": CSV.replace("\nb,", "\n,,\n\n  \nb,") + ",,\n\n",
    "total": CSV + "Total,,\n",
    "joined": CSV.replace("\nb,", "\n\ufeffid,text,labels\nb,"),
    "spaces": CSV.replace(",", ", ").replace(",  ", ", "),
    "trailing": CSV.replace("labels\n", "labels,\n").replace("staff\n", "staff,\n"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": CSV.replace("food;staff", "staff | food"),
    "line-breaks": CSV.replace("food;staff", '"staff\nfood"'),
    "json": CSV.replace("food;staff", '"[""food"", ""staff""]"'),
    "tuple": CSV.replace("food;staff", "\"('food', 'staff')\""),
    "quoted": CSV.replace("food;staff", "'food'; 'staff'"),
    "singular": CSV.replace("labels", "label"),
}


def test_excels_tab_delimited_text_is_read_when_it_is_named(read):
    assert read(TABLES["tabs"], "a.txt") == CLEAN


def test_a_row_that_an_unquoted_line_break_may_have_parted_is_named(read, caplog):
    read('id,text,note\na,fine\nb,good,x\nc,"two\nlines",y\n', reader=read_texts)
    assert not caplog.text
    read("id,text,note\na,fine,x\nb,good\nand more,y\n", reader=read_texts)
    assert "line 3: this row and the next may be one" in caplog.text


def test_ratings_with_a_decimal_comma_are_not_split_unasked(read):
    with pytest.raises(UserError, match="'4,5' in column 'labels' could be one label or several"):
        read("text;labels\nfine;4,5\nfair;3,5\npoor;1\n")


@pytest.mark.parametrize("variant", TABLES)
def test_a_table_gives_the_clean_files_documents(read, variant):
    assert read(TABLES[variant]) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "UTF8"])
def test_a_byte_order_mark_is_no_part_of_the_header_whatever_the_flag(read, encoding):
    mark = "\ufeff" * (encoding == "UTF8")
    assert read(f'{mark}"id",text,labels\n{BODY}', encoding=encoding) == CLEAN


def test_a_decoding_error_names_its_line(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"text,label\n" + b"fine,a\n" * 5000 + b"Caf\xe9,a\n")
    with pytest.raises(UserError, match=r"a\.csv, line 5002: not utf-8.*--encoding"):
        read_documents(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "content",
    [
        "id,review,kind\n1,Fine,text\n2,Bad,call\n",
        "id;review\n1;A mail, text, or call\n2;Nothing\n3;Fine, thanks\n",
    ],
)
def test_a_cell_that_says_text_is_not_taken_for_the_header(read, content):
    with pytest.raises(UserError, match=r"columns 'id', 'review'.*--text-column"):
        read(content, reader=read_texts)


def test_a_lone_column_keeps_its_commas_and_not_its_last_empty_lines(read):
    texts = read('text\nNice, but cold\n\n"Say ""hi"""\ntext\n\n\n', reader=read_texts)
    assert [one.text for one in texts] == ["Nice, but cold", "", 'Say "hi"', "text"]


def test_labels_that_differ_in_case_or_spacing_are_one(read, caplog):
    names = ["Room  Service", "room service", "room service", "CAFE\u0301.", "café", "café"]
    rows = [{"text": "cold", "labels": [name]} for name in names]
    rows[0]["spans"] = [{"start": 0, "end": 4, "labels": ["ROOM SERVICE"]}]
    documents = read(lines(*rows), "a.jsonl")
    assert [one.labels for one in documents] == [("room service",)] * 3 + [("café",)] * 3
    assert documents[0].spans == (Span(0, 4, ("room service",)),)
    assert "'Room  Service' as 'room service'" in caplog.text
    assert read_documents(rows, known_labels=["RoomService"])[1].labels == ("RoomService",)


def test_a_numeric_label_is_the_same_in_each_format(read):
    expected = [("1",), ("2",), ("2.5",), ("007",)]
    rows = [["a", 1], ["b", 2.0], ["c", 2.5], ["d", "007"]]
    for documents in (
        read("text,label\na,1\nb,2.0\nc,2.5\nd,007\n"),
        read(lines(*({"text": text, "label": label} for text, label in rows)), "a.jsonl"),
        read(workbook(data=[["text", "label"], *rows]), "a.xlsx"),
    ):
        assert [one.labels for one in documents] == expected


@pytest.mark.parametrize(
    ("content", "flag", "labels"),
    [
        ('text,labels\na,"Home, Garden"\nb,Toys;Books\n', ";", ("Home, Garden",)),
        ("text,label\na,food#staff\nb,food\nc,staff\n", "#", ("food", "staff")),
        ("id,text,label,Comments\n1,a,food#staff,\n", "#", ("food", "staff")),
    ],
)
def test_a_doubtful_separator_is_asked_about(read, content, flag, labels):
    with pytest.raises(UserError, match=f"line 2: .*--label-separator '{flag}'"):
        read(content)
    assert read(content, label_separator=flag)[0].labels == labels


def test_a_hash_within_names_needs_no_flag(read):
    documents = read("text,label\na,FOOD#PRICE\nb,FOOD\nc,c#\nd,c\n")
    assert [one.labels for one in documents] == [("FOOD#PRICE",), ("FOOD",), ("c#",), ("c",)]


@pytest.mark.parametrize("details", ["Exported:,Monday\n", "Exported,Monday\n,\n"])
def test_details_as_wide_as_the_table_are_not_its_header(read, details):
    assert read(f"{details}stars,text\n4,Fine\n", reader=read_texts) == [Document(1, "Fine")]


def test_crosses_in_columns_are_labels_once_blanks_are_explained(read):
    content = ",text,food,staff\n0,a,x,\n1,b,X,✓\nTotal,,2,1\n"
    with pytest.raises(UserError, match=r"line 2: .*--blank-labels"):
        read(content)
    assert [x.labels for x in read(content, blank_labels="none")] == [("food",), ("food", "staff")]


def test_one_attempt_shows_each_fault_once(read):
    rows = [{"text": "a"}, {"text": "b", "labels": ["x"], "spans": [[0, 9, "x"]]}, {"text": "c"}]
    with pytest.raises(UserError, match=r"line 1 and 1 more: .*blank.*\n.*line 2: .*not within"):
        read(lines(*rows), "a.jsonl")


def test_a_workbooks_table_is_found_among_notes_and_titles(read):
    table = [*[[]] * 60, ["Reviews"], [], *([None, *row] for row in CELLS), [], [None, "Total"]]
    book = workbook(notes=[["Read me"]], data=table, empty=[], old=CELLS[:2])
    with pytest.raises(UserError, match=r"'data', 'old' .*--sheet"):
        read(book, "a.xlsx")
    assert read(book, "a.xlsx", sheet="Old") == CLEAN[:1]
    book["old"].sheet_state = "hidden"
    assert read(book, "a.xlsx") == CLEAN


def test_a_workbooks_cells_are_read_as_they_look(read):
    rows = [[], [None, "id", "text", "label"], [None, 17, 10, "food"], [None, 18, "#NAME?"]]
    book = workbook(data=rows)
    book["data"].merge_cells("D3:D4")
    assert read(book, "a.xlsx") == [Document(17, "10", ("food",)), Document(18, "", ("food",))]
    for cell, message in [("#N/A", "spreadsheet error"), (date(2024, 1, 2), "neither a name")]:
        book["data"]["D3"] = cell
        with pytest.raises(UserError, match=f"a.xlsx, sheet 'data', row 3: .*{message}"):
            read(book, "a.xlsx")


TEXT = "🙂🙂 cold soup, kind staff"
FOOD = Document(7, TEXT, ("food",), (Span(3, 12, ("food",)),))


@pytest.mark.parametrize(("start", "end"), [(3, 12), (5, 14)])
def test_a_span_of_an_export_lands_on_its_phrase_in_either_unit(read, start, end):
    value = {"start": start, "end": end, "text": "cold soup", "labels": ["food"]}
    entity = {"id": 1, "label": "food", "start_offset": start, "end_offset": end}
    rows = [
        {"id": 7, "text": TEXT, "label": [[start, end, "food"]], "Comments": []},
        {"id": 7, "text": TEXT, "entities": [entity], "relations": []},
        {"id": 7, "text": TEXT, "cats": ["food"], "entities": [[start, end, "food"]]},
        {"id": 7, "text": TEXT, "label": [value], "annotator": 1},
        {"id": 7, "text": TEXT, "label": json.dumps([value]), "annotator": 1},
        task(7, [{"type": "labels", "from_name": "label", "value": value}]),
    ]
    assert read(json.dumps(rows, indent=2), "a.json") == [FOOD] * len(rows)


def test_offsets_that_fit_in_both_units_are_asked_about(read):
    content = lines({"text": "🙂汤是凉的，服务很好", "label": [[3, 5, "food"]]})
    with pytest.raises(UserError, match=r"line 1: .*'是凉'.*--offsets"):
        read(content, "a.jsonl")
    assert read(content, "a.jsonl", offsets="utf-16")[0].spans == (Span(2, 4, ("food",)),)
    assert read(content, "a.jsonl", offsets="code-points")[0].spans == (Span(3, 5, ("food",)),)


def test_a_text_that_doccano_exports_bare_may_not_have_been_opened(read):
    rows = [{"id": 1, "text": "a", "label": own, "Comments": []} for own in (["food"], [])]
    with pytest.raises(UserError, match=r"line 2: .*--blank-labels"):
        read(lines(*rows), "admin.jsonl")


def task(key, *results, **marks):
    annotations = [{"id": 1, "result": result, **marks} for result in results]
    return {"id": key, "data": {"text": TEXT}, "annotations": annotations, "predictions": []}


def choice(*labels, question="topic"):
    return {"type": "choices", "from_name": question, "value": {"choices": list(labels)}}


def test_label_studio_tells_no_label_from_not_labelled(read, caplog):
    note = {"type": "textarea", "from_name": "note", "value": {"text": ["hm"]}}
    tasks = [task(1, [choice("b", "a"), note]), task(2, []), task(3)]
    content = json.dumps([*tasks, task(4, [], was_cancelled=True)])
    assert [(x.id, x.labels) for x in read(content, "a.json")] == [(1, ("a", "b")), (2, ())]
    assert "Left out 2 rows" in caplog.text
    assert [one.text for one in read(content, "a.json", read_texts)] == [TEXT] * 4


def test_label_studios_annotators_and_questions_are_never_mixed_unasked(read):
    a, b = [choice("a")], [choice("b")]
    content = lines(task(1, b, a, a), task(2, a, b), task(3, b, b))
    with pytest.raises(UserError, match=r"line 1 .*--disputed"):
        read(content, "a.jsonl")
    assert [x.labels for x in read(content, "a.jsonl", disputed="majority")] == [("a",), ("b",)]
    assert [x.id for x in read(content, "a.jsonl", disputed="skip")] == [3]
    content = lines(task(1, [*a, choice("glad", question="mood")]))
    with pytest.raises(UserError, match=r"'topic', 'mood'.*--label-column"):
        read(content, "a.jsonl")
    assert read(content, "a.jsonl", label_column="mood")[0].labels == ("glad",)


def test_label_studios_csv_holds_a_choice_or_several(read):
    content = 'id,text,topic\n1,a,"Home, Garden"\n2,b,"{""choices"": [""x"", ""y""]}"\n'
    documents = read(content, label_column="topic", label_separator="none")
    assert [one.labels for one in documents] == [("Home, Garden",), ("x", "y")]


def test_a_folders_descriptions_and_lock_files_are_not_data(tmp_path, read):
    for name in ("dataset_info.json", "~$a.xlsx"):
        (tmp_path / name).write_text("{}")
    read(CSV)
    assert read_documents(tmp_path) == CLEAN
