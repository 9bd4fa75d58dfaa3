"""A job that imports a database's table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tickloft.errors import UsageError
from tickloft.sources.databases.address import Address
from tickloft.store.store import Store
from tickloft.sync.plan.settings import DatabaseJob, options_of
from tickloft.sync.report import Outcome


def run(store: Store, job: DatabaseJob, env: Mapping[str, str], outcome: Outcome) -> None:
    from tickloft.write.imports.databases import TableImport, import_table

    address = Address.parse(job.url)
    if job.password_env:
        if job.password_env not in env:
            raise UsageError("the variable that password_env names is not set, here or in .env")
        address = replace(address, password=env[job.password_env])
    request = TableImport(
        address, job.table, job.in_schema, job.watermark, job.look_back, job.order_by
    )
    outcome.requests += 1
    report = import_table(store, request, *options_of(job.options))
    outcome.count(report)
    outcome.note(*report.notes)
