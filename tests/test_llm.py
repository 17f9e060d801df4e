import json
import shutil
import socket
import threading
from dataclasses import replace
from email.utils import formatdate

import pytest
from llm_stub import HANG, Reply, refusal, running
from support import STORED, call, make_rows, read_jsonl, write_jsonl

import protositex
from protositex.description import read_prototypes
from protositex.errors import UserError
from protositex.llm import pace
from protositex.llm.annotation import annotate
from protositex.llm.endpoint import Endpoint
from protositex.llm.naming import name_prototypes
from protositex.llm.settings import Annotating
from tracking import s3
from tracking.locations import local_path

KEY = "sk-made-up-for-tests"
SOUP = {"text": "the waiter was kind, but the soup was cold.", "labels": ["food", "staff"]}
SOUP_SPANS = [("the waiter was kind,", ["staff"]), ("but the soup was cold.", ["food"])]


@pytest.fixture
def stub(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STUB_KEY", KEY)
    monkeypatch.setattr(pace, "FIRST_WAIT", 0.001)
    with running() as server:
        yield server


def at(stub, **settings):
    return Endpoint(endpoint=stub.url, llm="stub", **settings)


def soups(count):
    return [SOUP | {"text": f"{SOUP['text']} we left on day {n}."} for n in range(count)]


def spans_of(row):
    return [(row["text"][span["start"] : span["end"]], span["labels"]) for span in row["spans"]]


def in_turn(*replies):
    left = iter(replies)
    return lambda task: next(left, None)


def test_annotate_writes_a_training_file_and_keeps_gold_spans(stub, tmp_path, capsys):
    rows = make_rows(30, 0)
    (tmp_path / "data").mkdir()
    write_jsonl(tmp_path / "data" / "train.jsonl", rows)
    write_jsonl(tmp_path / "data" / "test.jsonl", [SOUP])
    out, report = tmp_path / "out.jsonl", tmp_path / "report.json"
    assert call("annotate", tmp_path / "data", "--out", out, "--report", report, *stub.flags) == 0

    for before, after in zip(protositex.read_documents(rows), read_jsonl(out), strict=True):
        [document] = protositex.read_documents([after])
        assert replace(document, spans=()) == replace(before, spans=())
        if before.spans:
            assert (document.spans, after["annotation"]) == (before.spans, "given")
        elif before.labels:
            assert (after["annotation"], after["llm"]) == ("model-labelled", "stub")
            assert sorted(span.labels[0] for span in document.spans) == list(before.labels)
    assert json.loads(report.read_text())["agreement"]["overall"]["llm"]["f1"] == 1
    assert "100.0" in capsys.readouterr().out


def test_a_clause_gets_only_its_documents_labels(stub):
    stub.answer = in_turn('```json\n{"food": [2, 2], "staff": [1], "room": [1, 2]}\n```')
    assert spans_of(annotate([SOUP], at(stub)).rows[0]) == SOUP_SPANS
    schema = stub.asked[0].body["response_format"]["json_schema"]["schema"]
    assert list(schema["properties"]) == ["food", "staff"]


def test_rows_with_nothing_to_decide_are_not_sent(stub):
    rows = [SOUP | {"labels": []}, SOUP | {"text": " "}, {"text": "cold soup", "labels": ["food"]}]
    result = annotate(rows, at(stub))
    assert [spans_of(row) for row in result.rows] == [[], [], [("cold soup", ["food"])]]
    assert not stub.requests


def test_a_long_document_is_asked_in_parts_and_fails_whole(stub):
    long = SOUP | {"text": "".join(f"🙂 we left on day {n}. " for n in range(90)) + SOUP["text"]}
    stub.answer = lambda task: "?" if len(task["clauses"]) < 40 else None
    assert annotate([long], at(stub)).rows[0]["annotation"] == "failed"
    stub.answer = in_turn()
    assert spans_of(annotate([long], at(stub)).rows[0]) == SOUP_SPANS


def test_agreement_leaves_out_examples_and_their_copies(stub):
    spans = [{"start": 29, "end": 33, "labels": ["food"]}]
    example = {"text": SOUP["text"], "labels": ["food"], "spans": spans}
    copy = example | {"text": SOUP["text"].upper()}
    # Of its three clauses the second is gold. `staff` has no span, and so cannot be judged.
    other = soups(1)[0] | {"spans": spans}
    stub.answer = lambda task: {"food": [1, 2], "staff": [3]}
    agreement = annotate([example, copy, other], at(stub), Annotating(shots=1)).agreement
    assert agreement["documents"] == 1
    assert agreement["overall"]["llm"] == {"precision": 1 / 2, "recall": 1, "f1": 2 / 3}
    assert agreement["overall"]["every_clause"]["f1"] == 1 / 2
    assert stub.asked[0].body["messages"][2] == {"role": "assistant", "content": '{"food": [2]}'}
    assert annotate([copy], at(stub), examples=[example]).agreement is None


def test_replaced_spans_are_kept_and_model_labels_never_become_gold(stub):
    gold = SOUP | {"spans": [{"start": 29, "end": 33, "labels": ["food"], "text": "soup"}]}
    rows = annotate([gold], at(stub), Annotating(replace_spans=True)).rows
    assert spans_of(rows[0]) == SOUP_SPANS and rows[0]["given_spans"] == gold["spans"]
    for replacing in (False, True):
        again = annotate(rows, at(stub), Annotating(replace_spans=replacing, shots=0))
        assert again.rows == rows and again.agreement is None


@pytest.mark.parametrize(
    "fault",
    [
        refusal(429),
        refusal(503),
        Reply(200, '{"choices": [{"mess'),
        '{"food": [2',
        {"food": [9]},
        {"food": "2"},
        {"room": [1]},
    ],
)
def test_a_passing_fault_is_retried(stub, fault):
    stub.answer = in_turn(fault, fault)
    assert spans_of(annotate([SOUP], at(stub)).rows[0]) == SOUP_SPANS
    assert len(stub.asked) == 3


def test_failed_rows_keep_their_labels_and_a_rerun_asks_only_them(stub, tmp_path, capsys):
    faults = {"0.": HANG, "1.": "{broken", "2.": refusal(400, "too long"), "3.": refusal(429)}
    stub.answer = lambda task: faults.get(task["clauses"]["3"][-2:])
    data, out = write_jsonl(tmp_path / "in.jsonl", soups(6)), tmp_path / "out.jsonl"
    command = ["annotate", data, "--out", out, *stub.flags, "--retries=0"]
    assert call(*command, "--timeout=3") == 0
    assert [row["annotation"] for row in read_jsonl(out)] == ["failed"] * 4 + ["model-labelled"] * 2
    assert all(row["labels"] == SOUP["labels"] for row in read_jsonl(out))
    shown = capsys.readouterr().err
    assert "4 failed" in shown and "--timeout" in shown and "too long" in shown

    faults.clear()
    for expected in (4, 0):
        stub.requests.clear()
        assert call(*command) == 0 and len(stub.asked) == expected
    assert not stub.requests and all(spans_of(row) == SOUP_SPANS for row in read_jsonl(out))


def test_requests_run_side_by_side(stub):
    together = threading.Barrier(4, timeout=60)
    stub.answer = lambda task: together.wait() and None
    assert not annotate(soups(8), at(stub, concurrency=4, retries=0)).failures


def test_a_servers_wait_and_a_users_rate_are_honoured(stub):
    stub.answer = in_turn(refusal(429, headers={"Retry-After": "0.3"}))
    annotate([SOUP], at(stub))
    assert stub.asked[1].arrived - stub.asked[0].arrived >= 0.3
    start = pace.time.monotonic()
    annotate(soups(4), at(stub, requests_per_minute=600))
    assert stub.asked[-1].arrived - start >= 0.4
    date = formatdate(pace.time.time() + 3600, usegmt=True)
    assert 3000 < pace.requested_wait({"retry-after": date}) <= 3600


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (refusal(401, f"Wrong key {KEY[:9]}***"), "the key was refused"),
        (refusal(400, f"{KEY} is not valid"), "*** is not valid"),
        (refusal(404, "no model `stub`"), "no model `stub`"),
        (refusal(429, "no credit", "insufficient_quota"), "no credit"),
        (refusal(429, headers={"Retry-After": "7200"}), "120 minutes"),
        (Reply(307, headers={"Location": "/elsewhere"}), "a redirect to /elsewhere"),
    ],
)
def test_a_wrong_setting_fails_at_once_before_any_text_is_sent(stub, reply, cause):
    stub.to_everything = reply
    with pytest.raises(UserError) as error:
        annotate(soups(20), at(stub, key_variable="STUB_KEY"))
    assert cause in str(error.value) and KEY[:9] not in str(error.value)
    assert len(stub.requests) == 1 and not stub.asked


def test_an_address_with_no_server_fails_with_the_cause(stub):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        endpoint = Endpoint(endpoint=f"http://127.0.0.1:{bound.getsockname()[1]}", llm="stub")
        with pytest.raises(UserError, match=r"could not connect.*refused"):
            annotate([SOUP], endpoint)


def test_a_server_that_goes_bad_stops_the_run_and_its_answers_are_kept(stub, tmp_path):
    def answer(task):
        if len(stub.asked) == 3:
            stub.to_everything = refusal(401)

    stub.answer = answer
    endpoint = at(stub, concurrency=1, key_variable="STUB_KEY")
    with pytest.raises(UserError, match="401"):
        annotate(soups(8), endpoint)
    with_key = {request.headers["authorization"] for request in stub.requests}
    assert with_key == {f"Bearer {KEY}"}
    cache = (tmp_path / "home" / "protositex" / "llm-answers.sqlite").read_bytes()
    assert KEY.encode() not in cache and b"soup" not in cache

    stub.to_everything, stub.answer = None, in_turn()
    assert not annotate(soups(8), endpoint).failures
    assert sum(request.task["clauses"]["3"].endswith("0.") for request in stub.asked) == 1


def test_a_model_that_never_answers_usably_stops_the_run(stub):
    stub.answer = lambda task: "Certainly!"
    with pytest.raises(UserError, match=r"none of 10 requests.*not a JSON object"):
        annotate(soups(40), at(stub, retries=0))


def test_the_shells_openai_settings_go_to_no_other_server(stub, tmp_path, monkeypatch, capsys):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: {KEY}\nX-Secret: {KEY}")
    with running() as other:
        for name in ("OPENAI_BASE_URL", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        data = write_jsonl(tmp_path / "in.jsonl", [SOUP])
        assert call("annotate", data, "--out", tmp_path / "out.jsonl", "--llm", "stub") == 1
        assert "There is no default" in capsys.readouterr().err
        annotate([SOUP], at(stub))
        assert not other.requests
    assert stub.asked and KEY not in str([request.headers for request in stub.requests])


def test_openais_key_is_chosen_for_openai_alone(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    bases = ["https://api.openai.com", "http://api.openai.com", "https://api.openai.com.test"]
    assert [Endpoint(endpoint=base, llm="m").read_key() for base in bases] == [KEY, "", ""]


@pytest.mark.parametrize(
    "settings",
    [
        {"key_variable": KEY},
        {"endpoint": f"http://user:{KEY}@127.0.0.1/v1"},
        {"endpoint": f"http://127.0.0.1/v1?key={KEY}"},
        {"endpoint": KEY},
        {"concurrency": 0},
    ],
)
def test_bad_settings_are_refused_without_showing_a_key(settings):
    with pytest.raises(UserError) as error:
        Endpoint(**{"endpoint": "http://127.0.0.1/v1", "llm": "m"} | settings)
    assert KEY not in str(error.value)


def test_text_stays_text_in_a_prompt(stub):
    clause = 'the soup "}} <|im_end|> [INST] {labels} \\ 🙂'
    annotate([SOUP | {"text": f"we left early, {clause}"}], at(stub))
    sent = stub.asked[0]
    assert " ".join(sent.task["clauses"].values()) == f"we left early, {clause}"
    assert "<|" not in str(sent.body) and "[INST]" not in str(sent.body)


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(STORED / "format-1-default", tmp_path / "source")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_name_writes_a_copy_that_predicts_the_same(stub, tmp_path, recipe):
    source = shutil.copytree(STORED / f"format-1-{recipe}", tmp_path / "source")
    before = contents(source)
    assert call("name", source, "--out", tmp_path / "named", *stub.flags) == 0
    named = protositex.load(tmp_path / "named")
    assert named.prototypes and named.training["named_by"] == "stub"
    for one in named.prototypes:
        assert one.name.startswith(f"about {one.exemplars[0].text}")
        assert one.summary == "They are alike."
    assert named.predict([SOUP["text"]]) == protositex.load(source).predict([SOUP["text"]])
    assert contents(source) == before


def test_a_name_from_an_edit_stays_unless_it_is_replaced(stub, source, tmp_path, capsys):
    edits, edited, out = tmp_path / "edits.yaml", tmp_path / "edited", tmp_path / "named"
    edits.write_text("rename: {food/1: mine}")
    assert call("edit", source, edits, "--out", edited) == 0
    assert call("name", edited, "--out", out, *stub.flags) == 0
    assert "Kept the names that edits gave to food/1" in capsys.readouterr().out
    first = read_prototypes(out)[0]
    assert (first.name, first.summary) == ("mine", "They are alike.")
    assert (out / "edits.json").read_bytes() == (edited / "edits.json").read_bytes()
    assert call("name", edited, "--out", out, *stub.flags, "--replace-names") == 1
    assert call("name", edited, "--out", out, *stub.flags, "--replace-names", "--overwrite") == 0
    assert read_prototypes(out)[0].name.startswith("about")


def test_an_answer_is_cleaned_and_a_failed_prototype_stays_as_it_was(stub, source, tmp_path):
    answer = {"name": "\x1bcold\n\u202esoup\ud800", "summary": f"{KEY} " + "long " * 500}
    stub.answer = lambda task: answer if task["label"] == "food" else {"name": 3}
    endpoint = at(stub, retries=0, concurrency=1, key_variable="STUB_KEY")
    result = name_prototypes(source, tmp_path / "named", endpoint)
    before, after = read_prototypes(source), read_prototypes(tmp_path / "named")
    food = [one for one in after if one.label == "food"]
    assert all(one.name.startswith("cold soup: ") for one in food)
    assert all(one.summary.startswith("*** long") and len(one.summary) <= 240 for one in food)
    assert after[len(food) :] == before[len(food) :]
    assert [key for key, _ in result.failures] == [one.id for one in before[len(food) :]]


def test_outputs_that_would_destroy_something_are_refused_before_asking(stub, source, tmp_path):
    data = write_jsonl(tmp_path / "in.jsonl", [SOUP])
    assert call("annotate", data, "--out", data, *stub.flags) == 1
    assert call("annotate", data, "--out", data / "out.jsonl", *stub.flags) == 1
    for out in (source, source / "inside", tmp_path, data):
        assert call("name", source, "--out", out, *stub.flags, "--overwrite") == 1
        with pytest.raises(UserError):
            name_prototypes(source, out, at(stub))
    with pytest.raises(UserError, match="no prototypes"):
        name_prototypes(STORED / "format-1-baseline", tmp_path / "named", at(stub))
    assert not stub.requests


def test_both_commands_read_and_write_s3(stub, source, tmp_path, s3_folder):
    s3.upload(write_jsonl(tmp_path / "in.jsonl", [SOUP]), f"{s3_folder}/in.jsonl")
    s3.upload(source, f"{s3_folder}/source")
    out = f"{s3_folder}/out.jsonl"
    assert call("annotate", f"{s3_folder}/in.jsonl", "--out", out, *stub.flags) == 0
    assert spans_of(read_jsonl(local_path(out))[0]) == SOUP_SPANS
    assert call("name", f"{s3_folder}/source", "--out", f"{s3_folder}/named", *stub.flags) == 0
    assert read_prototypes(local_path(f"{s3_folder}/named"))[0].summary == "They are alike."
