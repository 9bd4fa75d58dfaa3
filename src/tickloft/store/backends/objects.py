"""Access to S3 and services like it: settings, requests, and errors that show no key."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tickloft.errors import StoreError, UsageError
from tickloft.kernels.threads import ahead
from tickloft.store.backends.credentials import KEYS, S3Settings

if TYPE_CHECKING:
    from obstore.store import S3Store

_URL = re.compile(r"s3://([\w.-]+)(?:/(.*))?", re.DOTALL)
_CONFLICT_PAUSES = (0.05, 0.2, 0.8, 2.0)  # seconds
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


class Objects:
    """The objects under one URL. Failures are OSErrors, as a folder's would be."""

    def __init__(self, url: str) -> None:
        self._bucket, self._prefix = split_url(url)
        self.url = url.rstrip("/")
        self._connected: tuple[dict[str, str], S3Store] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Objects, (self.url,)  # keys never travel: a worker uses its own

    @cached_property
    def _settings(self) -> S3Settings:
        return S3Settings()

    @property
    def options(self) -> dict[str, str]:
        return self._settings.options()

    @property
    def _client(self) -> S3Store:
        options = self.options
        if self._connected is None or self._connected[0] != options:  # the keys were renewed
            self._connected = options, self._connect(options)
        return self._connected[1]

    def _connect(self, options: dict[str, str]) -> S3Store:
        from obstore.store import S3Store

        config: Any = dict(options)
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
        """Parts of an object, each given by offset and size.

        Ranges that lie close together share a request.
        """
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
        for pause in _CONFLICT_PAUSES:
            with self._request(name), suppress(AlreadyExistsError, PreconditionError):
                self._client.put(name, content, mode=mode)
                return True
            try:
                stored, found = self.get(name)
            except FileNotFoundError:
                if replacing:
                    return False
            else:
                # A write that was stored but answered with an error collides with its own retry.
                if replacing is None or found.tag != replacing.tag:
                    return stored == content
            # S3 answers 409 while another write is under way, which may yet fail.
            time.sleep(pause)
        raise RequestError(f"{self.url}/{name}: other writes keep conflicting; run this again")

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._request(name):
            self._client.delete(name)

    def explain(self, error: BaseException) -> str:
        """An error's cause in a line. Refusals quote the request, and with it keys and tokens."""
        text = str(error)
        reply = re.search(r"<Code>(\w+)</Code>\s*<Message>([^<]*)", text)
        text = f"{reply[1]}: {reply[2]}" if reply else text.partition("\n")[0].partition("<")[0]
        for options in (self.options, self._connected[0] if self._connected else {}):
            for name in KEYS & options.keys():
                text = text.replace(options[name], "***")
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
