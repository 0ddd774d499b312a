"""Google Cloud Storage, through its JSON API."""

import os
from collections.abc import Mapping, Sequence

import aiohttp
import fsspec.config
from gcsfs.core import GCSFileSystem

from ..errors import StorageError
from . import remote, urls
from .backend import Entry, Fetched, Precondition, PreconditionError, in_threads
from .remote import Answer, Bucket, Page, Query, content_type, folder_key, http_status, is_absent, retried, split

_OBJECT = "b/{}/o/{}"
_LISTED_FIELDS = "items(name,size,generation),prefixes,nextPageToken"


def _entry(path: str, item: Answer) -> Entry:
    return Entry(path, int(item.get("size", 0)), str(item["generation"]))


def _is_unmet_condition(error: Exception) -> bool:
    return isinstance(error, FileExistsError) or http_status(error) == 412


class Gcs(Bucket):
    def __init__(self) -> None:
        """Our defaults go under the user's own fsspec configuration."""
        # Unless it is asked for, not the experimental class.
        asked = "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" in os.environ
        make = fsspec.get_filesystem_class("gs") if asked else GCSFileSystem
        timeout = aiohttp.ClientTimeout(sock_connect=remote.CONNECT_SECONDS, sock_read=remote.SILENCE_SECONDS)
        defaults = {
            # Left to itself, gcsfs goes on anonymously when it finds no credentials.
            "token": "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else "google_default",
            "requests_timeout": timeout,  # Before 2026.12, gcsfs waits for ever.
        }
        self.fs = make(**{**defaults, **fsspec.config.apply_config(make, {}), **remote.UNCACHED})
        self._endpoint = self.fs.base.removesuffix("/storage/v1/")

    def _call(self, method: str, template: str, *names: str, **parameters: object) -> Answer:
        """`names` are quoted and put into `template`."""
        return self.run(self.fs._call(method, template, *names, json_out=method != "DELETE", **parameters))

    async def get(self, url: str, start: int, end: int) -> Fetched:
        template, asked = f"{self._endpoint}/download/storage/v1/{_OBJECT}", {"Range": f"bytes={start}-{end - 1}"}
        headers, data = await self.fs._call("GET", template, *split(url), alt="media", headers=asked)
        size = int(headers.get("X-Goog-Stored-Content-Length", len(data)))  # It may be stored compressed.
        return Fetched(Entry(urls.name(url), size, headers.get("X-Goog-Generation", "")), data)

    @retried("read", absent_ok=True)
    def stat(self, url: str) -> Entry | None:
        return _entry(urls.name(url), self._call("GET", _OBJECT, *split(url))) if split(url)[1] else None

    @retried("list")
    def list_page(self, url: str, query: Query) -> Page:
        bucket, folder = split(url)[0], folder_key(url)
        options = {"delimiter": None if query.deep else "/", "pageToken": query.page, "maxResults": query.size}
        try:
            answer = self._call("GET", "b/{}/o", bucket, prefix=folder + query.prefix, fields=_LISTED_FIELDS, **options)
        except FileNotFoundError as error:
            if is_absent(error, url):  # An empty folder is no error, so the 404 is for the bucket.
                raise StorageError(f"cannot list {url}: the bucket {bucket} does not exist") from error
            raise
        return Page(
            [_entry(item["name"][len(folder) :], item) for item in answer.get("items") or ()],
            [prefix[len(folder) : -1] for prefix in answer.get("prefixes") or ()],
            answer.get("nextPageToken") or None,
        )

    def upload(self, url: str, local: str) -> None:
        try:
            self.put_file(url, local, content_type=content_type(url))
        except Exception as error:
            if not is_absent(error, url) and http_status(error) != 410:
                raise
            self.require_bucket(urls.parent(url))
            raise ConnectionError("the upload session was lost") from None  # So it is retried, from the start.

    def _change(self, url: str, method: str, template: str, *names: str, **parameters: object) -> Answer:
        """A request about the object at `url` whose parameters may hold a precondition."""
        try:
            return self._call(method, template, *split(url), *names, **parameters)
        except Exception as error:
            if _is_unmet_condition(error):
                raise PreconditionError.at(url) from error
            raise

    @retried("copy")
    def promote(self, source: str, target: str, precondition: Precondition | None) -> None:
        generation = precondition.version if precondition else None
        template = f"{_OBJECT}/rewriteTo/{_OBJECT}"
        options = {
            "json": {"contentType": content_type(target)},
            "ifSourceGenerationMatch": generation,
            "ifGenerationMatch": generation if source == target else None,
        }
        answer: Answer = {}
        while not answer.get("done"):
            token = answer.get("rewriteToken")
            answer = self._change(source, "POST", template, *split(target), rewriteToken=token, **options)

    def delete(self, files: Sequence[str], root: str | None, preconditions: Mapping[str, Precondition]) -> None:
        in_threads(lambda url: self._delete_one(url, preconditions.get(url)), files)

    @retried("delete", absent_ok=True)
    def _delete_one(self, url: str, precondition: Precondition | None) -> None:
        self._change(url, "DELETE", _OBJECT, ifGenerationMatch=precondition.version if precondition else None)

    @retried("write")
    def write_if(self, url: str, data: bytes, expected: str | None, scratch: str) -> bool:
        bucket, key = split(url)
        template, headers = f"{self._endpoint}/upload/storage/v1/b/{{}}/o", {"Content-Type": content_type(url)}
        options = {"uploadType": "media", "name": key, "ifGenerationMatch": expected or "0"}
        try:
            self._call("POST", template, bucket, data=data, headers=headers, **options)
        except Exception as error:
            if is_absent(error, url):
                self.require_bucket(urls.parent(url))
            elif not _is_unmet_condition(error):
                raise
            return False
        return True
