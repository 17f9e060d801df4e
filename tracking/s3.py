"""Copies files and folders to and from S3, as the standard `AWS_*` settings direct."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from protositex.errors import Outage, UserError

FILES_AT_ONCE = 8
# S3 takes 10,000 parts, and so an object of 640 GB.
PART_BYTES = 64_000_000


def is_s3(location: str | os.PathLike[str]) -> bool:
    return str(location).startswith("s3://")


def list_objects(uri: str) -> dict[str, str]:
    """The ETag of each object in the folder, by its path within it."""
    # Some tools mark a folder with an empty object.
    return {name: tag for name, tag in _listing(uri).items() if name and not name.endswith("/")}


def _listing(uri: str) -> dict[str, str]:
    bucket, key = _split(uri)
    # The slash keeps `models/v10` out of `models/v1`.
    prefix = f"{key}/" if key else ""
    with _reaching(uri):
        pages = _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        found = [entry for page in pages for entry in page.get("Contents", [])]
    return {entry["Key"].removeprefix(prefix): entry["ETag"] for entry in found}


def object_tag(uri: str) -> str | None:
    """The object's ETag, or None if there is no such object."""
    bucket, key = _split(uri)
    with _reaching(uri):
        first = _client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents")
    return first[0]["ETag"] if first and first[0]["Key"] == key else None


def download(uri: str, target: Path) -> Path:
    """Copies an object, or a folder, to `target`."""
    if object_tag(uri):
        _download_file(uri, target)
        return target
    names = list(list_objects(uri))
    if not names:
        raise UserError(f"there is nothing at {uri}. Check the path.")
    if escaping := [n for n in names if n.startswith("/") or ".." in PurePosixPath(n).parts]:
        raise UserError(f"{uri} holds {escaping[0]!r}, which leads out of it. Remove that object.")
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(lambda name: _download_file(join(uri, name), target / name), names))
    return target


def upload(source: Path, uri: str, last: str | None = None) -> None:
    """Copies a file, or a folder. S3 cannot rename, so the file named `last` marks it whole."""
    if source.is_file():
        with _reaching(uri):
            _client().upload_file(str(source), *_split(uri))
        return
    names = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    first = [name for name in names if name != last]
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(lambda name: upload(source / name, join(uri, name)), first))
    if last is not None and last in names:
        upload(source / last, join(uri, last))


def upload_lines(lines: Iterable[str], uri: str) -> None:
    target = dict(zip(("Bucket", "Key"), _split(uri), strict=True))
    with _reaching(uri):
        client = _client()
        target["UploadId"] = client.create_multipart_upload(**target)["UploadId"]
        try:
            parts: list[dict[str, Any]] = []
            for number, body in enumerate(_parts(lines), 1):
                answer = client.upload_part(**target, PartNumber=number, Body=body)
                parts.append({"PartNumber": number, "ETag": answer["ETag"]})
            client.complete_multipart_upload(**target, MultipartUpload={"Parts": parts})
        except BaseException:
            client.abort_multipart_upload(**target)
            raise


def _parts(lines: Iterable[str]) -> Iterator[bytes]:
    """At least one, as S3 wants."""
    part = bytearray()
    for line in lines:
        if len(part) >= PART_BYTES:
            yield bytes(part)
            part.clear()
        part += line.encode()
    yield bytes(part)


def move(folder: str, uri: str, last: str) -> None:
    """Replaces the folder at `uri`, within the store. It lacks `last` only while it is mixed."""
    names = list_objects(folder).keys()
    remove(join(uri, last))
    for name in [*(names - {last}), last]:
        if name == last:
            for stale in list_objects(uri).keys() - names:
                remove(join(uri, stale))
        bucket, key = _split(join(folder, name))
        with _reaching(uri):
            _client().copy({"Bucket": bucket, "Key": key}, *_split(join(uri, name)))
    remove(folder)


def peek(uri: str) -> None:
    """Fails unless the object can be read."""
    bucket, key = _split(uri)
    with _reaching(uri):
        _client().get_object(Bucket=bucket, Key=key)["Body"].close()


def get(uri: str) -> bytes:
    bucket, key = _split(uri)
    with _reaching(uri):
        return bytes(_client().get_object(Bucket=bucket, Key=key)["Body"].read())


def put(uri: str, content: bytes, **conditions: str) -> None:
    bucket, key = _split(uri)
    with _reaching(uri):
        _client().put_object(Bucket=bucket, Key=key, Body=content, **conditions)


def put_if_unchanged(uri: str, content: bytes, tag: str | None) -> bool:
    """Writes only if the object still has this ETag or, given None, is still absent."""
    try:
        put(uri, content, **({"IfMatch": tag} if tag else {"IfNoneMatch": "*"}))
    except UserError:
        if object_tag(uri) != tag:
            return False
        raise
    return True


def remove(uri: str) -> None:
    """Removes an object, or a folder with all that is in it."""
    bucket, key = _split(uri)
    keys = [key, *(f"{key}/{name}" for name in _listing(uri))]
    with _reaching(uri), ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(lambda one: _client().delete_object(Bucket=bucket, Key=one), keys))


def join(uri: str, name: str) -> str:
    return f"{uri.rstrip('/')}/{name}"


def _download_file(uri: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with _reaching(uri):
        _client().download_file(*_split(uri), str(target))


def _split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key.rstrip("/")


def _client() -> Any:
    return _client_for(frozenset(item for item in os.environ.items() if item[0][:4] == "AWS_"))


@cache
def _client_for(settings: frozenset[tuple[str, str]]) -> Any:
    import boto3

    return boto3.Session().client("s3")


@contextmanager
def _reaching(uri: str) -> Iterator[None]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
    from botocore.exceptions import ConnectionError as NoConnection

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        cause = error.__context__ if isinstance(error, Boto3Error) else error
        answer = getattr(cause, "response", None) or {}
        if (
            isinstance(cause, NoConnection | HTTPClientError)
            or answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500
        ):
            raise Outage(f"cannot use {uri}: {error}. Check the store and its address.") from error
        raise UserError(
            f"cannot use {uri}: {error}\nCheck that the bucket exists, and the AWS_* settings."
        ) from error
