"""A small database for the real grype. Its advisories are made up, and its tables are those that grype creates."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

_FEEDS = {"python": "github", "deb": "debian", "cpe": "nvd"}


class Advisory(NamedTuple):
    id: str
    kind: str
    package: str
    severity: str
    fixed_in: str | None
    aliases: tuple[str, ...] = ()


def make_database(folder, advisories, *, days_old=0, feeds=("github", "debian", "nvd")):
    """Returns the .db file."""
    folder.mkdir(exist_ok=True)
    file, built = folder / "advisories.db", str(datetime.now(timezone.utc) - timedelta(days=days_old))
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("create table db_metadata (build_timestamp datetime, model int, revision int, addition int)")
        database.execute("insert into db_metadata values (?, 6, 1, 4)", (built,))
    shutil.copy(imported(file, folder / "empty") / "6/vulnerability.db", file)
    with closing(sqlite3.connect(file)) as database, database:

        def insert(table, **row):
            marks = ", ".join("?" * len(row))
            return database.execute(
                f"insert into {table} ({', '.join(row)}) values ({marks})", [*row.values()]
            ).lastrowid

        for feed in feeds:
            insert("providers", id=feed, version="1", processor="test", date_captured=built, input_digest="")
        blank = dict.fromkeys(("minor_version", "label_version", "channel"), "")
        debian = insert("operating_systems", name="debian", release_id="debian", major_version="12", **blank)
        packages = {}
        for advisory in advisories:
            _add(insert, advisory, debian, packages)
    return file


def imported(file, folder):
    subprocess.run(["grype", "db", "import", file], env=os.environ | {"GRYPE_DB_CACHE_DIR": str(folder)}, check=True)
    return folder


def _add(insert, advisory, debian, packages):
    severities = [{"scheme": "CHMLN", "value": advisory.severity, "rank": 1}] if advisory.severity else []
    about = {"id": advisory.id, "aliases": advisory.aliases, "severities": severities}
    about["refs"] = [{"url": f"https://advisories.example/{advisory.id}"}]
    blob = insert("blobs", value=json.dumps(about))
    vulnerability = insert(
        "vulnerability_handles", name=advisory.id, status="active", provider_id=_FEEDS[advisory.kind], blob_id=blob
    )
    fix = {"version": advisory.fixed_in, "state": "fixed"} if advisory.fixed_in else {"state": "not-fixed"}
    versions = {
        "type": advisory.kind.replace("cpe", "unknown"),
        "constraint": f"< {advisory.fixed_in}" if advisory.fixed_in else "",
    }
    blob = insert("blobs", value=json.dumps({"cves": advisory.aliases, "ranges": [{"version": versions, "fix": fix}]}))
    row = {"vulnerability_id": vulnerability, "blob_id": blob}
    if advisory.kind == "cpe":
        vendor, product = advisory.package.split(":")
        cpe = insert("cpes", part="a", vendor=vendor, product=product)
        insert("affected_cpe_handles", cpe_id=cpe, **row)
        return
    if advisory.package not in packages:
        packages[advisory.package] = insert("packages", ecosystem=advisory.kind, name=advisory.package)
    system = debian if advisory.kind == "deb" else None
    insert("affected_package_handles", package_id=packages[advisory.package], operating_system_id=system, **row)
