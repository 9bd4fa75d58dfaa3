"""Database URLs, taken apart once so that no password reaches a message."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from tickloft.errors import UsageError
from tickloft.redaction import redact

_KINDS = {"postgresql": "postgresql", "postgres": "postgresql", "mysql": "mysql"}
_KINDS |= {"mariadb": "mysql", "duckdb": "duckdb"}
_SCHEME = re.compile(rf"({'|'.join(_KINDS)})(?:\+\w+)?:(?=[/\\])", re.IGNORECASE)
# An @ past the host means that a password was cut short at a / or ?, so that matches nothing.
_SERVER = re.compile(
    r"//(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<host>[\w.%-]*|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<database>[^?@]*))?(?:\?(?P<query>[^@]*))?"
)


def is_database_url(text: object) -> bool:
    return _SCHEME.match(str(text)) is not None


def refuse_database_urls(paths: tuple[object, ...], instead: str) -> None:
    if any(map(is_database_url, paths)):
        raise UsageError(f"that is the URL of a database, not a file; use {instead}")


@dataclass(frozen=True)
class Address:
    kind: str
    database: str  # for DuckDB, the file
    host: str = ""
    port: int | None = None
    user: str = ""
    password: str = field(default="", repr=False)
    settings: dict[str, str] = field(default_factory=dict, repr=False)

    @staticmethod
    def parse(url: str | os.PathLike[str]) -> Address:
        text = str(url)
        scheme = _SCHEME.match(text)
        if not scheme and "://" not in text and text.endswith((".duckdb", ".ddb")):
            return Address("duckdb", str(Path(text).expanduser().absolute()))
        kind, rest = (_KINDS[scheme[1].lower()], text[scheme.end() :]) if scheme else ("", "")
        if kind == "duckdb" and rest.startswith("///") and rest[3:]:
            return Address(kind, str(Path(rest[3:]).expanduser().absolute()))
        if kind == "duckdb" or not (found := _SERVER.fullmatch(rest)):
            raise UsageError(
                "the database URL is not understood; write postgresql://user:password@host:port/"
                "database, the same with mysql://, or a file's name ending in .duckdb; within a "
                "password, write / as %2F, ? as %3F and @ as %40"
            )
        part = {name: unquote(value) for name, value in found.groupdict("").items()}
        pairs = (pair.partition("=") for pair in (found["query"] or "").split("&") if pair)
        settings = {unquote(name): unquote(value) for name, _, value in pairs}
        return Address(
            kind,
            settings.pop("dbname", part["database"]),
            settings.pop("host", part["host"].strip("[]")),
            int(part["port"]) if part["port"] else None,
            settings.pop("user", part["user"]),
            settings.pop("password", part["password"]),
            settings,
        )

    def __str__(self) -> str:
        if self.kind == "duckdb":
            return self.database
        return f"{self.kind}://{self.host}{f':{self.port}' if self.port else ''}/{self.database}"

    def redact(self, text: str) -> str:
        return redact(text, self.password, self.settings.get("sslpassword"))
