"""Looks for a person in every file, as someone would who does not trust the receipt."""

import json

import pyarrow.parquet as pq

ANA, SECRET = "aa-ana-77", "aa-her-secret"  # both sort first, so statistics hold them


def traces(shop, *words):
    """Return the files and folders with one of the words in their name, bytes or decoded rows."""

    def content(path):
        data = path.read_bytes() if path.is_file() else b""
        rows = (
            str(pq.ParquetFile(path).read().to_pylist()).encode()
            if data.startswith(b"PAR1")
            else b""
        )
        return str(path.relative_to(shop.root)).encode() + data + rows

    paths = (path for folder in (".lake", "site") for path in (shop.root / folder).rglob("*"))
    wanted = [word.encode() for word in words or (ANA, SECRET)]
    return [
        str(path.relative_to(shop.root))
        for path in paths
        if any(word in content(path) for word in wanted)
    ]


def marked(name, kind="STRING", subject="customer", **keys):
    return {"name": name, "type": kind, "subject": subject, **keys}


def erase(shop, *arguments, status=0):
    """Return the receipt, with tables as {entity: (rows, quarantined)} and limits as one text."""
    receipt = json.loads(shop.cli("erase", *arguments, "--json", status=status).stdout)
    tables = {
        t["entity"]: (t["rows_erased"], t["quarantine_rows_erased"]) for t in receipt["tables"]
    }
    return tables, "\n".join([*receipt["not_erased"], receipt.get("error", "")])


def is_at_rest(outcomes):
    return {name: (o.status, o.warnings) for name, o in outcomes.items()} == dict.fromkeys(
        outcomes, ("unchanged", [])
    )
