"""S3, and the servers that speak its protocol. Every request is an ordinary signed one."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import fsspec
import fsspec.config
from botocore.utils import parse_timestamp

from ..errors import MissingFileError, StorageError, UsageError
from ..limits import MB
from . import remote, urls
from .backend import CONNECTIONS, Entry, Fetched, Precondition, PreconditionError, in_threads
from .remote import Answer, Bucket, Page, Query, content_type, folder_key, http_status, retried, s3_code, split

SIGNING_SECONDS = 120  # From taking a precondition to its deadline.
LATE_SECONDS = 18 * 60  # S3 refuses a request 15 minutes after it was signed, and gets 3 more to finish one.

_COPY_SILENCE_SECONDS = 300  # A server may say nothing until it has copied all of an object.
_PART_BYTES = 500 * MB
_DELETES_PER_REQUEST = 1000
_WRONG_ETAG = '"00000000000000000000000000000000"'
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # How the names of S3 Express's buckets and access points end.
# Some servers want an MD5 of a batch, which botocore has not sent since 1.36.
_NO_BATCH_CODES = {"MissingContentMD5", "InvalidRequest", "NotImplemented"}
_PASSING_CODES = {"InternalError", "ServiceUnavailable", "SlowDown", "OperationAborted", "RequestTimeout"}

_deadline: ContextVar[tuple[int, str] | None] = ContextVar("the deadline and URL of this request", default=None)


class S3(Bucket):
    def __init__(self) -> None:
        self.fs = _file_system()
        self._honours_conditions: set[str] = set()
        self._takes_batches = True
        self._copied_parts: dict[tuple[str, str], Answer] = {}

    @cached_property
    def _patient_fs(self) -> Any:
        """A second client, for copies and deletions, since botocore has one timeout for all requests of a client."""
        return _file_system(read_timeout=_COPY_SILENCE_SECONDS)

    def _call(self, operation: str, **parameters: object) -> Answer:
        return self.run(_request(self.fs, operation, **parameters))

    def _change(self, url: str, precondition: Precondition | None, operation: str, **parameters: Any) -> Answer:
        """Sends a copy or a deletion, unless it is signed after the deadline. The same goes for botocore's retries."""
        fs = self._patient_fs

        async def request() -> Answer:
            client = await fs.get_s3(parameters["Bucket"])
            client.meta.events.register("before-send.s3", _require_in_time, unique_id="scenebeam-deadline")
            _deadline.set(precondition and (precondition.deadline, url))
            return await _request(fs, operation, **parameters)

        return self.run(request())

    def preconditions(self, files: Sequence[str]) -> list[Precondition]:
        return [Precondition(deadline=int(time.time()) + SIGNING_SECONDS)] * len(files)

    def revoke(self, preconditions: Mapping[str, Precondition]) -> float:
        """The server compares the time in a signature with its own clock, so the clocks of machines need not agree."""
        deadline = max(precondition.deadline for precondition in preconditions.values())
        return deadline + LATE_SECONDS - self._server_time(urls.parent(next(iter(preconditions))))

    @retried("list")
    def _server_time(self, folder: str) -> float:
        date = self._list_objects(folder, Query(size=1))["ResponseMetadata"]["HTTPHeaders"].get("date")
        return parsedate_to_datetime(date).timestamp() if date else time.time()

    async def get(self, url: str, start: int, end: int) -> Fetched:
        answer = await _request(self.fs, "get_object", **_object(url), Range=f"bytes={start}-{end - 1}")
        async with answer["Body"]:
            data = await answer["Body"].read()
        return Fetched(Entry(urls.name(url), len(data), _version(answer)), data)

    @retried("read", absent_ok=True)
    def stat(self, url: str) -> Entry | None:
        """The answer to a HEAD has no reason in it, so after a refusal a listing finds the file or the reason."""
        if not split(url)[1]:
            return None
        try:
            answer = self._call("head_object", **_object(url))
            return Entry(urls.name(url), answer["ContentLength"], _version(answer))
        except OSError as error:
            if http_status(error) not in (400, 403):
                raise
        try:
            return self._find_by_listing(url)
        except PermissionError:
            # A policy for `team/ds/*` says nothing of `team/ds`. If that can be listed, it is a folder.
            self._list_objects(url, Query(size=1))
            return None

    def _find_by_listing(self, url: str) -> Entry | None:
        page = self._page(urls.parent(url), Query(urls.name(url), size=1))
        return next((entry for entry in page.files if entry.path == urls.name(url)), None)

    def raise_if_absent(self, url: str, error: Exception) -> None:
        """S3 denies a request for an object that is not there, unless the caller may list the whole bucket."""
        if s3_code(error) == "AccessDenied":
            with suppress(PermissionError):
                if self._find_by_listing(url) is None:
                    raise MissingFileError(path=url) from None

    @retried("list")
    def list_page(self, url: str, query: Query) -> Page:
        return self._page(url, query)

    def _page(self, url: str, query: Query) -> Page:
        """S3 Express lists only whole folders, and in no order. So there all pages are joined and then filtered."""
        if split(url)[0].endswith(_DIRECTORY_BUCKETS):
            answers = [self._list_objects(url, Query(deep=query.deep))]
            while token := answers[-1].get("NextContinuationToken"):
                answers.append(self._list_objects(url, Query(deep=query.deep, page=token)))
        else:
            answers = [self._list_objects(url, query)]
        start = len(folder_key(url))
        objects = (item for answer in answers for item in answer.get("Contents", ()))
        files = (Entry(item["Key"][start:], item["Size"], _version(item)) for item in objects)
        folders = (item["Prefix"][start:-1] for answer in answers for item in answer.get("CommonPrefixes", ()))
        return Page(
            [entry for entry in files if entry.path.startswith(query.prefix)],
            [name for name in folders if name.startswith(query.prefix)],
            answers[-1].get("NextContinuationToken"),
        )

    def _list_objects(self, url: str, query: Query) -> Answer:
        options = {"Delimiter": None if query.deep else "/", "ContinuationToken": query.page}
        options = {name: value for name, value in options.items() if value}
        prefix = folder_key(url) + query.prefix
        return self._call("list_objects_v2", Bucket=split(url)[0], Prefix=prefix, MaxKeys=query.size, **options)

    def upload(self, url: str, local: str) -> None:
        self.put_file(url, local, ContentType=content_type(url))

    @retried("copy")
    def promote(self, source: str, target: str, precondition: Precondition | None) -> None:
        options = {"CopySource": _object(source), "ContentType": content_type(target), "MetadataDirective": "REPLACE"}
        try:
            self._change(source, precondition, "copy_object", **_object(target), **options)
        except OSError as error:
            if s3_code(error) not in ("InvalidRequest", "EntityTooLarge"):
                self.raise_if_absent(source, error)
                raise
            self._copy_in_parts(source, target, precondition)

    def _copy_in_parts(self, source: str, target: str, precondition: Precondition | None) -> None:
        """For over 5 GB. The parts may outlast the deadline, so they are kept for the call that brings the next one."""
        upload = self._copied_parts.pop((source, target), None) or self._copy_parts(source, target)
        try:
            self._change(source, precondition, "complete_multipart_upload", **upload)
        except PreconditionError:
            self._copied_parts[source, target] = upload
            raise

    def _copy_parts(self, source: str, target: str) -> Answer:
        """Gives the parameters of the request that completes the copy."""
        size = self._call("head_object", **_object(source))["ContentLength"]
        started = self._call("create_multipart_upload", **_object(target), ContentType=content_type(target))
        upload, parts = {**_object(target), "UploadId": started["UploadId"]}, []
        for number, start in enumerate(range(0, size, _PART_BYTES), 1):
            part = {"PartNumber": number, "CopySourceRange": f"bytes={start}-{min(start + _PART_BYTES, size) - 1}"}
            answer = self._change(source, None, "upload_part_copy", **upload, **part, CopySource=_object(source))
            parts.append({"PartNumber": number, "ETag": answer["CopyPartResult"]["ETag"]})
        return {**upload, "MultipartUpload": {"Parts": parts}}

    def delete(self, files: Sequence[str], root: str | None, preconditions: Mapping[str, Precondition]) -> None:
        precondition = min(preconditions.values(), default=None)

        def delete_batch(start: int) -> None:
            batch = files[start : start + _DELETES_PER_REQUEST]
            if not (self._takes_batches and self._delete_together(batch[0], batch, precondition)):
                self._takes_batches = False
                in_threads(lambda url: self._delete_one(url, precondition), batch, CONNECTIONS // 4)

        # S3 takes 3,500 deletions a second under one prefix, so a few full batches are as many as it allows.
        in_threads(delete_batch, range(0, len(files), _DELETES_PER_REQUEST), 3)

    @retried("delete")
    def _delete_one(self, url: str, precondition: Precondition | None) -> None:
        with suppress(FileNotFoundError):
            self._change(url, precondition, "delete_object", **_object(url))

    @retried("delete")
    def _delete_together(self, first: str, files: Sequence[str], precondition: Precondition | None) -> bool:
        """Gives `False` if the server takes no batches. The request succeeds even if every key in it fails."""
        bucket, batch = split(first)[0], {"Objects": [{"Key": split(url)[1]} for url in files], "Quiet": True}
        try:
            answer = self._change(first, precondition, "delete_objects", Bucket=bucket, Delete=batch)
        except OSError as error:
            if s3_code(error) in _NO_BATCH_CODES:
                return False
            raise
        failures = [failure for failure in answer.get("Errors", ()) if failure["Code"] != "NoSuchKey"]
        for failure in sorted(failures, key=lambda failure: failure["Code"] in _PASSING_CODES):
            reason = f"{failure['Code']}: {failure.get('Message', '')}"
            if failure["Code"] in _PASSING_CODES:
                raise ConnectionError(reason)
            raise StorageError(f"cannot delete s3://{bucket}/{failure['Key']}: {reason}")
        return True

    @retried("write")
    def write_if(self, url: str, data: bytes, expected: str | None, scratch: str) -> bool:
        """After the first write to a bucket, the same is tried under conditions that do not hold, and must fail."""
        if self.fs.anon:
            raise UsageError(
                f"cannot write {url} anonymously: unsigned requests never expire, so a stalled run could harm a "
                "newer result; give credentials in place of FSSPEC_S3_ANON"
            )
        if expected is not None and self.stat(url) is None:  # MinIO takes any If-Match for an absent object.
            return False
        if not self._put_if(url, data, expected and expected.rpartition("-")[0]):
            return False
        if (bucket := split(url)[0]) not in self._honours_conditions:
            if self._put_if(url, data, _WRONG_ETAG) or self._put_if(url, data, None):
                raise UsageError(
                    f"the server of s3://{bucket} ignores conditional writes, so it cannot keep two runs apart; "
                    "upgrade it, or write to a disk and copy the result"
                )
            self._honours_conditions.add(bucket)
        return True

    def _put_if(self, url: str, data: bytes, etag: str | None) -> bool:
        """Ceph and DigitalOcean Spaces refuse the right ETag if it has its quotes, so it is also tried without them."""
        for condition in ({"IfMatch": etag}, {"IfMatch": etag.strip('"')}) if etag else ({"IfNoneMatch": "*"},):
            try:
                self._call("put_object", **_object(url), Body=data, ContentType=content_type(url), **condition)
                return True
            except OSError as error:
                if http_status(error) != 412 and s3_code(error) != "NoSuchKey":
                    raise
        return False


def _file_system(**tuning: object) -> Any:
    """Our defaults go under the user's own fsspec configuration. s3fs sets any timeout that is not given."""
    make = fsspec.get_filesystem_class("s3")
    configured = fsspec.config.apply_config(make, {})
    tuning |= {"max_pool_connections": CONNECTIONS, "parameter_validation": False}
    tuning |= configured.get("config_kwargs", {})
    fs = make(**{"max_concurrency": 1, **configured, "config_kwargs": tuning, **remote.UNCACHED})
    fs.connect()
    fs.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_date)
    return fs


async def _request(fs: Any, operation: str, **parameters: object) -> Answer:
    """The user's settings, such as encryption and requester pays, are added where the operation takes them."""
    return await fs._call_s3(operation, fs.req_kw, **parameters)


def _require_in_time(**_: object) -> None:
    """botocore calls this between signing a request and sending it."""
    if (limit := _deadline.get()) and time.time() > limit[0]:
        raise PreconditionError.at(limit[1])


def _parse_date(value: str) -> datetime:
    """botocore would parse each object's date with dateutil, which is over half of the CPU of a listing."""
    try:
        return parsedate_to_datetime(value) if value.endswith(" GMT") else datetime.fromisoformat(value)
    except (AttributeError, ValueError):
        return parse_timestamp(value)


def _version(item: Answer) -> str:
    """The ETag alone would hide an object that was swapped during a run and put back. A HEAD gives whole seconds."""
    return f"{item['ETag']}-{int(item['LastModified'].timestamp())}"


def _object(url: str) -> dict[str, str]:
    bucket, key = split(url)
    return {"Bucket": bucket, "Key": key}
