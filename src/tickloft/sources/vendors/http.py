"""The HTTP client of the vendors that take a key: timeouts, redirects and resumable downloads."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import ClassVar, TypeVar
from urllib.parse import unquote

import httpx

from tickloft.redaction import redact
from tickloft.sources.vendors.base import CONCURRENCY, Account, Vendor
from tickloft.sources.vendors.pacing import Pacer
from tickloft.sources.vendors.refusals import TransientError, VendorError
from tickloft.sources.vendors.replies import Errors, reply_error

T = TypeVar("T")
Params = Mapping[str, object]

TIMEOUT = httpx.Timeout(60, connect=10)
_REDIRECTS = 5
_SHORTEST_KEY = 8  # anything shorter may be in an address by chance
_LARGEST_REPLY = 256 * 2**20
_LINK = re.compile(rb'href="([^"]+)"')

_certificates = cache(httpx.create_ssl_context)  # slow to load


@dataclass(frozen=True)
class ApiKey:
    """An API key, and where a vendor wants it: in a header or in a query parameter."""

    header: str | None = None
    prefix: str = ""
    parameter: str | None = None
    value: str = field(default="", repr=False)


class HttpVendor(Vendor):
    """A vendor that answers GET requests which carry a key. It sends them with `client`."""

    concurrency = CONCURRENCY
    paces_itself = True
    key_places: ClassVar[tuple[ApiKey, ...]]  # where requests carry each of `keys`
    errors: ClassVar[Errors]

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        places = zip(self.key_places, account.keys, strict=True)
        keys = [replace(place, value=value) for place, value in places]
        self.client = Client(self.name, self.base_url, keys, self.pacer, self.errors)

    def close(self) -> None:
        self.client.close()


class Client:
    """Requests to one vendor, from any number of threads."""

    def __init__(
        self,
        vendor: str,
        base_url: str,
        keys: Sequence[ApiKey],
        pacer: Pacer,
        errors: Errors | None = None,
    ) -> None:
        self._vendor, self._keys, self._pacer, self._errors = vendor, keys, pacer, errors or {}
        self._base = httpx.URL(base_url.rstrip("/") + "/")
        self._http = httpx.Client(
            verify=_certificates(),
            timeout=TIMEOUT,
            limits=httpx.Limits(max_keepalive_connections=CONCURRENCY),
        )

    def get(self, path: str, params: Params, parse: Callable[[bytes], T | None]) -> T:
        """Fetch and parse a reply. `parse` returns None for a body that is not data."""

        def attempt() -> T:
            with self._open(self._url(path, params), {}) as response:
                body = self._read(response)
            parsed = parse(body) if response.status_code == httpx.codes.OK else None
            if parsed is None:
                raise self._error(response, body)
            return parsed

        return self._pacer.retry(attempt)

    def download(self, path: str, params: Params, target: Path) -> None:
        """Save a large file, carrying on from what an earlier try or run left."""
        part = target.with_name(target.name + ".part")

        def size() -> int:
            return part.stat().st_size if part.exists() else 0

        def attempt() -> bool:
            before = size()
            try:
                self._download_rest(self._url(path, params), part, before)
            except TransientError:
                if size() <= before:
                    raise
                return False  # it got further, so the count of tries starts again
            return True

        while not self._pacer.retry(attempt):
            pass
        part.replace(target)
        part.with_suffix(".tag").unlink()

    def close(self) -> None:
        self._http.close()

    def _download_rest(self, url: httpx.URL, part: Path, have: int) -> None:
        tag = part.with_suffix(".tag")
        headers = {"Accept-Encoding": "identity"}
        if have and tag.exists():
            headers["Range"] = f"bytes={have}-"
            # If the file has changed meanwhile, this makes the server send all of it.
            if version := tag.read_text():
                headers["If-Range"] = version
        with self._open(url, headers, follow_links=True) as response:
            resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
            if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE or (
                resumed
                and not response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
            ):
                part.unlink(missing_ok=True)
                raise TransientError(f"{self._vendor} could not resume the download")
            kind = response.headers.get("Content-Type", "")
            if not response.is_success or "json" in kind or kind.startswith("text/"):
                raise self._error(response, self._read(response))
            with part.open("ab" if resumed else "wb") as file:
                tag.write_text(
                    response.headers.get("ETag", response.headers.get("Last-Modified", ""))
                )
                for chunk in response.iter_bytes():
                    self._pacer.pause(0)
                    file.write(chunk)

    def _url(self, path: str, params: Params) -> httpx.URL:
        return self._base.join(path).copy_merge_params({k: str(v) for k, v in params.items()})

    @contextmanager
    def _open(
        self, url: httpx.URL, headers: dict[str, str], *, follow_links: bool = False
    ) -> Iterator[httpx.Response]:
        try:
            for _ in range(_REDIRECTS + 1):
                with closing(self._send(url, headers)) as response:
                    target = self._redirect(response, follow_links)
                    if target is None:
                        yield response
                        return
                url = self._without_key(url.join(target))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Not chained: the original holds the request, and so the key.
            cause = redact(str(error)) or type(error).__name__
            raise TransientError(f"no whole reply from {self._vendor}: {cause}") from None
        raise VendorError(f"{self._vendor} redirected more than {_REDIRECTS} times")

    def _send(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        """Only the vendor's own host is sent the key, and counts towards the limits."""
        own = (url.scheme, url.netloc) == (self._base.scheme, self._base.netloc)
        # Another host's query may hold a signature, which is as secret as a key.
        self._pacer.admit(str(url if own else url.copy_with(query=None)), limited=own)
        for key in self._keys if own else ():
            if key.header:
                headers = {**headers, key.header: key.prefix + key.value}
            if key.parameter:
                url = url.copy_set_param(key.parameter, key.value)
        return self._http.send(self._http.build_request("GET", url, headers=headers), stream=True)

    def _redirect(self, response: httpx.Response, follow_links: bool) -> str | None:
        if response.has_redirect_location:
            return response.headers["Location"]
        page = response.is_success and "html" in response.headers.get("Content-Type", "")
        if follow_links and (page or response.is_redirect):
            body = self._read(response)
            # A redirect's page has one link. A page with more is something else.
            if len(links := _LINK.findall(body)) != 1:
                raise self._error(response, body)
            return html.unescape(links[0].decode(errors="replace"))
        return None

    def _without_key(self, url: httpx.URL) -> httpx.URL:
        """A redirect may echo the query, and the key with it."""
        secrets = [key.value for key in self._keys]
        for name, value in url.params.multi_items():
            if value in secrets:
                url = url.copy_remove_param(name)
        if any(len(secret) >= _SHORTEST_KEY and secret in unquote(str(url)) for secret in secrets):
            raise VendorError(f"{self._vendor} redirected to an address that holds the key")
        return url

    def _read(self, response: httpx.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _LARGEST_REPLY:
                raise VendorError(f"{self._vendor} sent more than {_LARGEST_REPLY >> 20} MB")
        return bytes(body)

    def _error(self, response: httpx.Response, body: bytes) -> VendorError:
        return reply_error(self._vendor, response.status_code, body, response.headers, self._errors)
