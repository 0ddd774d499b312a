"""What is particular to S3 and GCS: safe client settings, and what their errors mean."""

import errno
import os
from collections.abc import Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from ..errors import ScenebeamError, StorageError

EXTRAS = {"s3": "s3", "gs": "gcp"}
CONNECTIONS = 64

_NO_CREDENTIALS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "DefaultCredentialsError"}
_CREDENTIAL_HINTS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=true",
    "gs": "run `gcloud auth application-default login`; for a public bucket, set FSSPEC_GS_TOKEN=anon",
}


def client_options(scheme: str, configured: dict[str, Any]) -> dict[str, Any]:
    """Our defaults under the user's own fsspec configuration. Listings are never cached: they go stale."""
    if scheme == "s3":
        # With max_concurrency above 1, s3fs sends a HEAD before every GET.
        tuning = {
            "max_pool_connections": CONNECTIONS,
            "parameter_validation": False,
            **configured.get("config_kwargs", {}),
        }
        options = {"max_concurrency": 1, **configured, "config_kwargs": tuning}
    else:
        # Left to itself, gcsfs goes on anonymously when it finds no credentials.
        options = {"token": "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else "google_default", **configured}
    return {**options, "use_listings_cache": False, "skip_instance_cache": True}


def speed_up_s3(client: Any) -> None:
    """botocore parses each object's date with dateutil, which is over half of the CPU of a listing."""
    from botocore.utils import parse_timestamp

    def parse(value: Any) -> datetime:
        try:
            return parsedate_to_datetime(value) if value.endswith(" GMT") else datetime.fromisoformat(value)
        except (AttributeError, ValueError):
            return parse_timestamp(value)

    client.connect()
    client.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def http_status(error: BaseException) -> int | None:
    for link in _chain(error):
        response = getattr(link, "response", None)
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        if isinstance(status := status or getattr(link, "code", None) or getattr(link, "status", None), int):
            return status
    return None


def _lacks_bucket(error: BaseException) -> bool:
    words = ("nosuchbucket", "no such bucket", "bucket does not exist")
    return any(word in str(link).lower() for link in _chain(error) for word in words)


def _lacks_credentials(error: BaseException) -> bool:
    return any(type(link).__name__ in _NO_CREDENTIALS for link in _chain(error))


def _is_denied(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or http_status(error) in (401, 403) or str(error).startswith("Forbidden")


def is_absent(error: BaseException) -> bool:
    """Whether storage answered that there is no such object."""
    absent = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError | KeyError)
    return absent and not _lacks_bucket(error)


def is_passing(error: BaseException) -> bool:
    """Whether asking again may help: throttling, a 5xx answer, a timeout or a dropped connection."""
    final = ScenebeamError | FileNotFoundError | KeyError | ValueError | TypeError | NotImplementedError
    if not isinstance(error, Exception) or isinstance(error, final) or is_absent(error):
        return False
    if _lacks_credentials(error) or _is_denied(error) or getattr(error, "errno", None) == errno.ENOSPC:
        return False
    status = http_status(error)
    return status is None or status in (408, 429) or status >= 500 or "RequestTimeout" in str(error.__cause__)


def describe_fault(error: BaseException, action: str, url: str) -> StorageError:
    """One line on what went wrong, and what to do where that is known."""
    scheme, _, path = url.partition("://")
    if _lacks_credentials(error):
        reason = f"no credentials were found; {_CREDENTIAL_HINTS.get(scheme, 'configure them for fsspec')}"
    elif _lacks_bucket(error):
        reason = f"the bucket {path.partition('/')[0]} does not exist"
    elif _is_denied(error):
        reason = "access is denied; check the credentials in use and their permissions"
    else:
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return StorageError(f"cannot {action} {url}: {reason}")
