"""What all storage behind a URL shares: retries, listings by page, and what the errors of the client libraries mean."""

import asyncio
import errno
import io
import mimetypes
import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from functools import wraps
from typing import Any, BinaryIO, NamedTuple, ParamSpec, cast

import tenacity

from ..errors import MissingFileError, ScenebeamError, StorageError, UsageError
from . import urls
from .backend import EXTRAS, Backend, Entry, Fetched, Listing, T, too_large, unwritable, writing
from .served import RangeReader

P = ParamSpec("P")
Answer = dict[str, Any]  # A response in the provider's own form.

CONNECT_SECONDS = 30
SILENCE_SECONDS = 60
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 50_000
_BUFFER_BYTES = 1 << 20

UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}  # A cached listing would go stale.

# The clients retry too, but s3fs gives up within a second. Go on for a minute, and give a slow request a second try.
_retrying = tenacity.Retrying(
    stop=tenacity.stop_after_delay(60) & tenacity.stop_after_attempt(2),
    wait=tenacity.wait_random_exponential(multiplier=0.4, max=10),
    reraise=True,
)

# By name, since the libraries that define them are optional.
_NO_CREDENTIALS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "DefaultCredentialsError"}
_BAD_CREDENTIALS = {
    "CredentialRetrievalError",
    "InvalidConfigError",
    "RefreshError",
    "SSOTokenLoadError",
    "TokenRetrievalError",
    "UnauthorizedSSOTokenError",
}
_CREDENTIAL_HINTS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=true",
    "gs": "run `gcloud auth application-default login`; for a public bucket, set FSSPEC_GS_TOKEN=anon",
}
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".md": "text/markdown; charset=utf-8",
    ".parquet": "application/vnd.apache.parquet",
}
# gcsfs puts the request's address in its messages. That of an upload session is a credential.
_GCS_REQUEST = re.compile(r"^(Forbidden|Bad Request): .*\n")


def retried(action: str, absent_ok: bool = False) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Wraps a method that makes one attempt through a client library, and whose second argument is a URL.

    It is called again after a passing fault. Any other exception becomes one of our errors, which names the URL.
    With `absent_ok`, a file that is not there gives `None`.
    """

    def decorate(method: Callable[P, T]) -> Callable[P, T]:
        @wraps(method)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            url = str(args[1])
            retrying = _retrying.copy(retry=tenacity.retry_if_exception(lambda error: _is_passing(error, url)))
            try:
                return retrying(method, *args, **kwargs)
            except Exception as error:
                if absent_ok and (isinstance(error, MissingFileError) or is_absent(error, url)):
                    return cast(T, None)
                if isinstance(error, ScenebeamError):
                    raise
                raise _explain(error, action, url) from error

        return call

    return decorate


class Query(NamedTuple):
    """What to list in a folder: the names that start with `prefix`, and with `deep` all files under them."""

    prefix: str = ""
    deep: bool = False
    page: str | None = None
    size: int = 1000


class Page(NamedTuple):
    """Part of a listing, with paths from the listed folder. `next` asks for the part after it."""

    files: list[Entry]
    folders: list[str]
    next: str | None = None


class Remote(Backend):
    """Storage behind a URL. No method expands a glob, or publishes part of a file."""

    @abstractmethod
    def list_page(self, url: str, query: Query) -> Page: ...

    def read(self, url: str, limit: int) -> bytes:
        if len(data := self.read_range(url, 0, limit + 1)) > limit:
            raise too_large(url, limit)
        return data

    def upload(self, url: str, local: str) -> None:
        raise unwritable(url)

    def pages(self, url: str, query: Query) -> Iterator[Page]:
        """Each page is retried by itself. The empty objects that consoles make for folders are left out."""
        while True:
            try:
                page = self.list_page(url, query)
            except MissingFileError:
                return
            files = [entry for entry in page.files if entry.path and not entry.path.endswith("/")]
            yield Page(files, [name for name in page.folders if name])
            if page.next is None:
                return
            query = query._replace(page=page.next)

    def children(self, url: str) -> Listing:
        pages = list(self.pages(url, Query()))
        files = sorted(entry for page in pages for entry in page.files)
        return Listing(files, sorted({name for page in pages for name in page.folders}))

    def list_files(self, url: str, prefix: str) -> Iterator[Entry]:
        for page in self.pages(url, Query(prefix)):
            yield from page.files

    def walk(self, url: str) -> Iterator[Entry]:
        for page in self.pages(url, Query(deep=True)):
            yield from sorted(page.files)

    def draft(self, folder: str) -> BinaryIO:
        with writing(tempfile.gettempdir()):
            return tempfile.TemporaryFile()  # It has no name, so a killed worker leaves nothing on its disk.

    def publish(self, draft: BinaryIO, url: str) -> None:
        with writing(tempfile.gettempdir()):
            draft.flush()
        try:
            self._upload_from_start(url, draft)
        except MissingFileError as error:
            raise StorageError(f"cannot write {url}: its folder does not exist") from error
        draft.close()

    @retried("write")
    def _upload_from_start(self, url: str, draft: BinaryIO) -> None:
        draft.seek(0)
        self.upload(url, f"/dev/fd/{draft.fileno()}")

    def open(self, url: str) -> BinaryIO:
        entry = self.stat(url)
        if entry is None:
            raise MissingFileError(path=url)
        return io.BufferedReader(RangeReader(self, url, cache_type="none", size=entry.size), _BUFFER_BYTES)


class Bucket(Remote):
    """What S3 and GCS share. They make their own requests, as fsspec's `info` looks at parents that a policy may deny.

    `fs` is the asynchronous file system of s3fs or gcsfs. By fsspec's convention, its coroutines have the names of its
    public methods with an underscore in front.
    """

    fs: Any

    @abstractmethod
    async def get(self, url: str, start: int, end: int) -> Fetched:
        """One request for a range, with the entry that the same answer gives."""

    def run(self, request: Coroutine[object, object, T], seconds: float | None = None) -> T:
        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(request, seconds), self.fs.loop).result()

    def put_file(self, url: str, local: str, **options: str) -> None:
        """It has a timeout of its own, since those of the clients start only once a request has been sent."""
        seconds = 5 * SILENCE_SECONDS + os.path.getsize(local) / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        self.run(self.fs._put_file(local, url.partition("://")[2], **options), seconds)

    @retried("read")
    def _fetch_range(self, url: str, start: int, end: int) -> Fetched:
        try:
            return self.run(self.get(url, start, end))
        except Exception as error:
            if http_status(error) == 416:  # An empty object has no such range.
                return Fetched(self.stat(url), b"")
            self.raise_if_absent(url, error)
            raise

    def raise_if_absent(self, url: str, error: Exception) -> None:
        """For a server whose refusal may only mean that the object is not there."""

    def fetch(self, url: str, limit: int) -> Fetched:
        fetched = self._fetch_range(url, 0, limit + 1)
        if len(fetched.data or b"") > limit:
            raise too_large(url, limit)
        return fetched

    def read_range(self, url: str, start: int, end: int) -> bytes:
        return self._fetch_range(url, start, end).data or b""

    def start_read(self, url: str, limit: int, with_entry: bool) -> Future[Fetched | None]:
        """Runs in the client's event loop, since a thread for each request would cost half as much again."""

        async def attempt() -> Fetched | None:
            try:
                fetched = await self.get(url, 0, limit + 1)
            except Exception as error:
                return Fetched(None, None) if is_absent(error, url) else None
            return fetched if len(fetched.data or b"") <= limit else None

        return asyncio.run_coroutine_threadsafe(attempt(), self.fs.loop)

    def require_bucket(self, url: str) -> None:
        self.list_page(url, Query(size=1))


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def folder_key(url: str) -> str:
    """What the keys of the objects in a folder start with."""
    return f"{split(url)[1]}/".lstrip("/")


def content_type(name: str) -> str:
    suffix = urls.suffix(name)
    return _CONTENT_TYPES.get(suffix) or mimetypes.types_map.get(suffix, "application/octet-stream")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _s3_answer(error: BaseException) -> Answer:
    """The response behind an error; empty if it did not come from S3."""
    responses = (getattr(link, "response", None) for link in _chain(error))
    return next((response for response in responses if isinstance(response, dict)), {})


def s3_code(error: BaseException) -> str:
    """S3's name for an error, such as `InvalidObjectState`; empty if it did not come from S3."""
    return _s3_answer(error).get("Error", {}).get("Code") or ""


def http_status(error: BaseException) -> int | None:
    from_s3 = _s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    from_others = (getattr(link, "status", None) or getattr(link, "code", None) for link in _chain(error))
    return from_s3 or next((status for status in from_others if isinstance(status, int)), None)


def _is_named(error: BaseException, names: set[str]) -> bool:
    return any(type(link).__name__ in names for link in _chain(error))


def _cannot_load_credentials(error: BaseException, url: str) -> bool:
    """The only local files that a bucket's client opens by name are tokens, keys and credential programs."""
    if urls.scheme(url) not in EXTRAS:
        return False
    if isinstance(error, OSError) and error.filename is not None:
        return True
    if any(getattr(link, "operation_name", "").startswith("AssumeRole") for link in _chain(error)):
        return (http_status(error) or 0) < 500
    return _is_named(error, _BAD_CREDENTIALS) and not getattr(error, "retryable", False)


def is_absent(error: BaseException, url: str) -> bool:
    """Whether storage answered that there is no such object."""
    if urls.scheme(url) in EXTRAS:
        has_bucket = s3_code(error) != "NoSuchBucket"
        return isinstance(error, FileNotFoundError) and has_bucket and not _cannot_load_credentials(error, url)
    return isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError | KeyError)


def _is_passing(error: BaseException, url: str) -> bool:
    """Whether asking again may help: throttling, a 5xx answer, a timeout or a dropped connection."""
    if not isinstance(error, Exception) or is_absent(error, url):
        return False
    if isinstance(error, ScenebeamError | ImportError | KeyError | ValueError | TypeError | NotImplementedError):
        return False
    if _refusal(error, url) or getattr(error, "errno", None) == errno.ENOSPC:
        return False
    if s3_code(error) in ("RequestTimeout", "ConditionalRequestConflict"):
        return True
    if _is_named(error, {"ClientPayloadError"}):  # An answer that was cut off. aiohttp gives its cause the code 400.
        return True
    status = http_status(error)
    return status is None or status in (408, 429) or (status >= 500 and status != 501)


def _reason_given(error: BaseException) -> str:
    """What the server or the client said, on one line."""
    words = " ".join(_GCS_REQUEST.sub("", str(error)).split())[:400]
    return ": ".join(filter(None, [s3_code(error), words]))


def _refusal(error: BaseException, url: str) -> str:
    """Why storage will not serve this client, however often it asks; empty for any other kind of error."""
    if _is_named(error, _NO_CREDENTIALS):
        return f"no credentials were found; {_CREDENTIAL_HINTS.get(urls.scheme(url), 'configure them for fsspec')}"
    if _cannot_load_credentials(error, url):
        return f"the credentials cannot be loaded: {_reason_given(error)}"
    if s3_code(error) == "NoSuchBucket":
        return f"the bucket {split(url)[0]} does not exist"
    if isinstance(error, PermissionError) or http_status(error) in (401, 403) or str(error).startswith("Forbidden"):
        return f"access is denied: {_reason_given(error) or 'check the credentials in use and their permissions'}"
    return ""


def _explain(error: BaseException, action: str, url: str) -> ScenebeamError:
    """One line on what went wrong, and what to do where that is known."""
    if is_absent(error, url):
        return MissingFileError(path=url)
    if isinstance(error, ImportError):
        scheme = urls.scheme(url)
        remedy = f"install scenebeam with its [{EXTRAS[scheme]}] extra" if scheme in EXTRAS else str(error)
        return UsageError(f"{scheme}:// is not available: {remedy}")
    if isinstance(error, TimeoutError):
        reason = "the server did not answer in time"
    else:
        reason = _reason_given(error) if s3_code(error) else f"{type(error).__name__}: {_reason_given(error)}"
    return StorageError(f"cannot {action} {url}: {_refusal(error, url) or reason}")
