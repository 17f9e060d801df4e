"""Times the reading of each format beside pandas, which makes no documents and checks nothing."""

import argparse
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from protositex import read_documents, read_texts

REVIEWS = Path(__file__).parent.parent / "examples" / "reviews" / "train.jsonl"
# Each with pandas's quickest engine that reads cells of several lines.
PANDAS: dict[str, Callable[[Path], Any]] = {
    "csv": pd.read_csv,
    "jsonl": partial(pd.read_json, lines=True, engine="pyarrow"),
    "json": pd.read_json,
    "parquet": pd.read_parquet,
    "xlsx": partial(pd.read_excel, engine="calamine"),
}


def write_files(folder: Path, rows: int) -> None:
    reviews = pd.read_json(REVIEWS, lines=True)[["text", "labels"]]
    frame = reviews[reviews["labels"].map(bool)].sample(rows, replace=True, random_state=0)
    frame.insert(0, "id", range(rows))
    frame["text"] += " " + frame["id"].astype(str)
    frame.to_json(folder / "rows.jsonl", orient="records", lines=True)
    frame.to_json(folder / "rows.json", orient="records")
    frame.to_parquet(folder / "rows.parquet", index=False)
    frame["labels"] = frame["labels"].map(";".join)
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_excel(folder / "rows.xlsx", index=False)


def least_seconds(read: Callable[[Path], Any], path: Path) -> float:
    seconds = []
    for _ in range(3):
        start = time.process_time()
        read(path)
        seconds.append(time.process_time() - start)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    with TemporaryDirectory() as folder:
        write_files(Path(folder), parser.parse_args().rows)
        print("| Format | Texts | With labels | pandas |\n| --- | --- | --- | --- |")
        for suffix, peer in PANDAS.items():
            readers = (lambda path: deque(read_texts(path), 0), read_documents, peer)
            seconds = [least_seconds(read, Path(folder) / f"rows.{suffix}") for read in readers]
            print(f"| `.{suffix}` | {' | '.join(f'{one:.2f}' for one in seconds)} |", flush=True)


if __name__ == "__main__":
    main()
