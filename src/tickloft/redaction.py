"""Keeps keys and passwords out of messages and logs."""

from __future__ import annotations

import logging
from urllib.parse import quote, quote_plus

_protected: frozenset[str] = frozenset()


def protect(secret: str) -> None:
    """Make `redact` hide this secret from now on, also in the forms that it takes in a URL."""
    global _protected
    _protected |= {secret, quote(secret, safe=""), quote_plus(secret)}
    # These two loggers record each request's URL and each reply's headers.
    for name in ("httpx", "httpcore.http11"):
        logging.getLogger(name).addFilter(_redact_record)


def redact(text: str, *secrets: str | None) -> str:
    """`text` with `***` in place of every protected secret, and of each of `secrets`."""
    for secret in sorted(filter(None, _protected.union(secrets)), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def logger(name: str) -> logging.Logger:
    """A logger that shows no secret, and nothing at all until the program sets logging up."""
    log = logging.getLogger(name)
    log.addFilter(_redact_record)
    log.addHandler(logging.NullHandler())
    return log


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True
