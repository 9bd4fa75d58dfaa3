"""The keys, region and endpoint for S3: from the environment, or from an AWS profile."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tickloft.errors import StoreError

KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_PROFILE_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}


class S3Settings:
    """The settings that every S3 library is given.

    Left without keys or a region, each would search the network for them in its own way.
    """

    def __init__(self) -> None:
        variable = os.environ.get
        options = {name: value for name in KEYS if (value := variable(name.upper()))}
        profile: dict[str, Any] = {}
        self._renewing: Any = None
        has_keys = options.keys() >= set(KEYS[:2])
        if not has_keys and variable("TICKLOFT_AWS_CREDENTIALS") != "instance":
            if _has_profile():
                self._renewing, profile = _load_profile()
            if self._renewing is None:
                raise StoreError(
                    "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                    "AWS_PROFILE, or TICKLOFT_AWS_CREDENTIALS=instance to use the role of this "
                    "machine or container"
                )
            options = {}
        endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        endpoint = endpoint or profile.get("endpoint_url")
        region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or profile.get("region")
        if not region and not endpoint:
            raise StoreError("S3 needs the bucket's region: set AWS_REGION")
        options["aws_region"] = region or "us-east-1"
        if endpoint:
            options["aws_endpoint_url"] = endpoint
            options["aws_allow_http"] = str(endpoint.startswith("http://")).lower()
        self._options = options

    def options(self) -> dict[str, str]:
        """What obstore, deltalake and Polars all take. Keys that expire are renewed."""
        if self._renewing is None:
            return self._options
        with _blaming_profile():
            keys = self._renewing.get_frozen_credentials()
        values = keys.access_key, keys.secret_key, keys.token
        return self._options | {name: key for name, key in zip(KEYS, values, strict=True) if key}


def _has_profile() -> bool:
    files = (os.environ.get(name, f"~/.aws/{usual}") for name, usual in _PROFILE_FILES.items())
    return "AWS_PROFILE" in os.environ or any(Path(file).expanduser().is_file() for file in files)


def _load_profile() -> tuple[Any, dict[str, Any]]:
    """The profile's credentials, if it has any, and its settings."""
    try:
        from botocore.session import Session  # type: ignore[import-untyped,unused-ignore]
    except ImportError:
        raise StoreError(
            "S3 needs credentials: `pip install '.[aws]'` to use your profile, or set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ) from None
    with _blaming_profile():
        session = Session()
        for unasked in ("env", "container-role", "iam-role"):
            session.get_component("credential_provider").remove(unasked)
        profile = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
        return session.get_credentials(), profile | services.get("s3", {})


@contextmanager
def _blaming_profile() -> Iterator[None]:
    from botocore import exceptions  # type: ignore[import-untyped,unused-ignore]

    try:
        yield
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise StoreError(
            f"the AWS profile gives no credentials: {error}; if it uses SSO, run `aws sso login`"
        ) from None
