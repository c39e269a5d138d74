"""From an `s3://` or `gs://` URI to the service that holds the bucket.

A URI may carry a secret, so no message quotes a part of one that has not passed its check.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from urllib.parse import parse_qsl

from pyarrow import fs

from oppo_dist.errors import InputError

_OPTIONS = {"s3": ("region", "endpoint_override", "scheme"), "gs": ()}
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ~/.aws or the machine's role",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, `gcloud auth application-default login` or the machine's service account",
}


@dataclass(frozen=True)
class Service:
    scheme: str
    root: str
    """The bucket and the folder in it."""
    query: str

    @classmethod
    def parse(cls, uri: str) -> "Service":
        scheme, slashes, rest = uri.strip().partition("://")
        if not slashes:
            raise InputError("a bucket's URI has two slashes, as in s3://bucket/run; pathlib.Path drops one of them")
        if (scheme := scheme.lower()) not in _OPTIONS:
            raise InputError(f"a folder is a path, or begins with s3:// or gs://, and this one begins with {scheme}://")
        path, _, query = rest.partition("?")
        bucket, *parts = path.split("/")
        if re.search("[:@]", bucket) or re.search("@|%40", query):
            raise InputError(
                "a URI must not hold credentials, since it is shown in logs and messages. "
                f"They come from {_CREDENTIALS[scheme]}"
            )
        if not re.fullmatch(r"[\w.-]+", bucket) or {".", ".."} & set(parts):
            raise InputError(f"a bucket's URI has the form {scheme}://bucket/folder, with no . or .. for a folder")
        if any(key not in _OPTIONS[scheme] for key, _ in parse_qsl(query, keep_blank_values=True)):
            raise InputError(f"after ?, a URI of {scheme}:// takes {', '.join(_OPTIONS[scheme]) or 'nothing'}")
        return cls(scheme, "/".join([bucket, *filter(None, parts)]), query)

    def uri(self, path: str) -> str:
        return f"{self.scheme}://{path}" + (f"?{self.query}" if self.query else "")

    @cached_property
    def files(self) -> fs.FileSystem:
        """First contact fails quickly, as wrong input should. From then on, requests outlast a short outage."""
        bucket = self.root.partition("/")[0]
        try:
            options = self._s3_options(bucket) if self.scheme == "s3" else {}
            hasty = self._connect(options, patient=False)
            is_new = hasty.get_file_info(self.root).type == fs.FileType.NotFound
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach {self.uri(self.root)}: {error}\nCredentials come from {_CREDENTIALS[self.scheme]}."
            ) from error
        with suppress(OSError):  # Rights to a folder need not include the right to ask about its bucket.
            if is_new and hasty.get_file_info(bucket).type == fs.FileType.NotFound:
                raise InputError(f"there is no bucket {self.uri(bucket)}; create it first")
        return self._connect(options, patient=True)

    def _s3_options(self, bucket: str) -> dict[str, str]:
        options = dict(parse_qsl(self.query))
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            options.setdefault("endpoint_override", endpoint)
        if not options.keys() & {"region", "endpoint_override"}:
            options["region"] = fs.resolve_s3_region(bucket)
        return options

    def _connect(self, options: dict[str, str], *, patient: bool) -> fs.FileSystem:
        if self.scheme == "gs":
            return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=120 if patient else 10))
        return fs.S3FileSystem(
            **options,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=12 if patient else 2),
            connect_timeout=5,
            request_timeout=30,
            allow_delayed_open=True,  # A small file then takes one request, and not the three of a multipart upload.
        )
