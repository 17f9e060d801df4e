"""Reading and writing on S3, and what `--workers` refuses before Ray starts.

The runs over Ray Data are in test_submit_on_cluster.py, which has a cluster.
"""

import pytest
from support import call, read_jsonl, write_jsonl

from protositex.errors import UserError
from ray_jobs import files
from tracking import s3


def test_a_folder_on_s3_gives_the_records_of_the_same_folder_on_disk(tmp_path, trained, s3_folder):
    texts = tmp_path / "texts"
    (texts / "older").mkdir(parents=True)
    write_jsonl(texts / "a.jsonl", [{"text": "the soup was so cold."}, {"id": "é", "text": ""}])
    (texts / "b.csv").write_text('text\n"the bed,\nso nice"\n')
    write_jsonl(texts / "older" / "c.jsonl", [{"text": "not read"}])
    (texts / "notes.txt").write_text("not read")
    s3.upload(texts, f"{s3_folder}/texts")

    assert call("predict", trained(), texts, "--out", tmp_path / "here.jsonl") == 0
    assert call("predict", trained(), f"{s3_folder}/texts", "--out", f"{s3_folder}/o.jsonl") == 0
    there = read_jsonl(s3.download(f"{s3_folder}/o.jsonl", tmp_path / "there.jsonl"))
    assert there == read_jsonl(tmp_path / "here.jsonl")
    assert [record["id"] for record in there] == [1, "é", 3]


def test_a_bad_row_on_s3_is_named_and_replaces_nothing(tmp_path, trained, s3_folder, capsys):
    s3.put(f"{s3_folder}/texts/a.jsonl", b'{"text": "fine"}\n' * 600 + b"{broken\n")
    s3.put(f"{s3_folder}/o.jsonl", b"earlier")
    assert call("predict", trained(), f"{s3_folder}/texts", "--out", f"{s3_folder}/o.jsonl") == 1
    assert f"{s3_folder}/texts/a.jsonl, line 601" in capsys.readouterr().err
    assert s3.download(f"{s3_folder}/o.jsonl", tmp_path / "o").read_text() == "earlier"


def test_a_large_output_appears_only_when_it_is_whole(tmp_path, s3_folder, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * 2**20)  # The least that S3 takes.
    lines = [letter * 2**21 + "\n" for letter in "abcd"]

    def failing():
        yield from lines
        raise UserError("stop")

    with pytest.raises(UserError, match="stop"):
        files.write_whole(failing(), f"{s3_folder}/o.jsonl")
    assert not s3.list_objects(s3_folder)
    assert not s3._client().list_multipart_uploads(Bucket="bucket").get("Uploads")
    files.write_whole(lines, f"{s3_folder}/o.jsonl")
    assert s3.object_tag(f"{s3_folder}/o.jsonl").endswith('-2"')
    assert s3.download(f"{s3_folder}/o.jsonl", tmp_path / "o").read_text() == "".join(lines)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("FILE --workers 2", "needs a FILE and an --out"),
        ("FILE --workers 2 --out OUT --device cuda:1", "`cpu` or `cuda`"),
        ("FILE --workers 2 --out OUT --threshold fod=0.4", "Did you mean 'food'"),
        ("FILE --workers 2 --out s3://o.jsonl", "must be a file"),
        ("DATA --workers 2 --out OUT", "several splits"),
        ("s3://bucket/texts/ --workers 2 --out s3://bucket/texts/o.jsonl", "into, the input"),
    ],
)
def test_mistakes_are_found_before_ray_starts(
    tmp_path, trained, data, capsys, monkeypatch, words, message
):
    monkeypatch.setattr("ray_jobs.cluster.connect", lambda: pytest.fail("Ray was started"))
    names = {"FILE": data / "test.jsonl", "DATA": data, "OUT": tmp_path / "o.jsonl"}
    assert call("predict", trained(), *(names.get(word, word) for word in words.split())) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
