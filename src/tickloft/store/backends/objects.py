"""Access to S3 and services like it: settings, requests, and errors that show no key."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tickloft.errors import StoreError, UsageError
from tickloft.kernels.threads import ahead

if TYPE_CHECKING:
    from obstore.store import S3Store

_URL = re.compile(r"s3://([\w.-]+)(?:/(.*))?", re.DOTALL)
_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_PARALLEL_REQUESTS = 16
_DOWNLOAD_BYTES = 8 * 2**20


class RequestError(StoreError, OSError):
    """The service refused a request or did not answer. A write may have happened even so."""


class Object(NamedTuple):
    name: str
    size: int
    tag: str  # changes with the content
    modified: datetime  # by the service's clock


def split_url(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    if parts := _URL.fullmatch(url):
        return parts[1], (parts[2] or "").rstrip("/")
    shown = re.sub(r"//.*@", "//***@", url.partition("?")[0])
    raise UsageError(f"{shown} is neither a local path nor like s3://bucket/name")


def settings() -> dict[str, str]:
    """The options of every client: obstore, deltalake and Polars all take these.

    Left without keys or a region, each would search the network for them in its own way.
    """
    variable = os.environ.get
    options = {name: value for name in _KEYS if (value := variable(name.upper()))}
    has_keys = options.keys() >= set(_KEYS[:2])
    if not has_keys and variable("TICKLOFT_AWS_CREDENTIALS") != "instance":
        raise StoreError(
            "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "TICKLOFT_AWS_CREDENTIALS=instance to use the role of this machine or container"
        )
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    if not region and not endpoint:
        raise StoreError("S3 needs the bucket's region: set AWS_REGION")
    options["aws_region"] = region or "us-east-1"
    if endpoint:
        options["aws_endpoint_url"] = endpoint
        options["aws_allow_http"] = str(endpoint.startswith("http://")).lower()
    return options


class Objects:
    """The objects under one URL. Failures are OSErrors, as a folder's would be."""

    def __init__(self, url: str) -> None:
        self._bucket, self._prefix = split_url(url)
        self.url = url.rstrip("/")

    def __reduce__(self) -> tuple[Any, ...]:
        return Objects, (self.url,)  # keys never travel: a worker uses its own

    @cached_property
    def options(self) -> dict[str, str]:
        return settings()

    @cached_property
    def _client(self) -> S3Store:
        from obstore.store import S3Store

        config: Any = dict(self.options)
        allow_http = config.pop("aws_allow_http", "") == "true"
        return S3Store(
            self._bucket,
            prefix=self._prefix or None,
            config=config,
            # The default limits a whole transfer to 30 seconds.
            client_options={"allow_http": allow_http, "timeout": "1h", "read_timeout": "60s"},
            retry_config={"max_retries": 6, "retry_timeout": timedelta(minutes=2)},
        )

    def stat(self, name: str) -> Object | None:
        with suppress(FileNotFoundError), self._request(name):
            return _describe(self._client.head(name))
        return None

    def get(self, name: str) -> tuple[bytes, Object]:
        with self._request(name):
            reply = self._client.get(name)
            found = _describe(reply.meta)
            return bytes(reply.bytes()), found

    def get_each(self, names: Sequence[str]) -> Iterator[bytes]:
        """Many small objects, in order."""
        return ahead(lambda name: self.get(name)[0], names, _PARALLEL_REQUESTS)

    def get_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """By offset and size. Ranges that lie close together share a request."""
        starts, ends = [at for at, size in ranges if size], [sum(r) for r in ranges if r[1]]
        with self._request(name):
            found = iter(self._client.get_ranges(name, starts=starts, ends=ends) if starts else ())
        return [bytes(next(found)) if size else b"" for _, size in ranges]

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file, self._request(name):
            for chunk in self._client.get(name).stream(_DOWNLOAD_BYTES):
                file.write(chunk)

    def walk(self, folder: str = "", after: str | None = None) -> Iterator[Object]:
        """Every object at any depth, or those whose names come `after` one."""
        with self._request(folder):
            for page in self._client.list(folder or None, offset=after, chunk_size=1000):
                yield from (_describe(found) for found in page if found["path"] != folder)

    def children(self, folder: str) -> list[str]:
        with self._request(folder):
            listed = self._client.list_with_delimiter(folder or None)
        paths = [*listed["common_prefixes"], *(found["path"] for found in listed["objects"])]
        return [path.rpartition("/")[2] for path in dict.fromkeys(paths) if path != folder]

    def put(self, name: str, content: bytes | memoryview) -> None:
        with self._request(name):
            self._client.put(name, bytes(content), use_multipart=False)

    def swap(self, name: str, content: bytes, replacing: Object | None) -> bool:
        """Write an object only if it is still `replacing`; None stands for no object."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode: Any = {"e_tag": replacing.tag} if replacing else "create"
        with self._request(name), suppress(AlreadyExistsError, PreconditionError):
            self._client.put(name, content, mode=mode)
            return True
        # A write that was stored but answered with an error is retried, and collides with itself.
        with suppress(FileNotFoundError):
            return self.get(name)[0] == content
        return False

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._request(name):
            self._client.delete(name)

    def explain(self, error: BaseException) -> str:
        """An error's cause in a line. Refusals quote the request, and with it keys and tokens."""
        text = str(error)
        reply = re.search(r"<Code>(\w+)</Code>\s*<Message>([^<]*)", text)
        text = f"{reply[1]}: {reply[2]}" if reply else text.partition("\n")[0].partition("<")[0]
        for name in _KEYS & self.options.keys():
            text = text.replace(self.options[name], "***")
        return text

    @contextmanager
    def _request(self, name: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{self.url}/{name}: {self.explain(error)}") from None
        except (BaseError, ValueError) as error:
            raise RequestError(f"{self.url}/{name}: {self.explain(error)}") from None


def _describe(found: Any) -> Object:
    return Object(found["path"], found["size"], found["e_tag"] or "", found["last_modified"])
