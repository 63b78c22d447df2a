"""A store's attachments: named bytes, such as a configuration or a network's weights.

If two merged stores have the same name, both versions are kept, and the later one is current.
"""

import time
from collections.abc import Iterable
from hashlib import blake2b
from sqlite3 import Connection

from pipeseer.provenance.database import has_attachments, migrate_schema
from pipeseer.provenance.rows import AttachmentRow


def select_attachments(connection: Connection, name: str | None = None) -> list[AttachmentRow]:
    """Return the versions of one attachment or of all, oldest first."""
    if not has_attachments(connection):
        return []
    where, values = ("", []) if name is None else ("WHERE attachment = ?", [name])
    query = (
        f"SELECT attachment, written, content, digest FROM attachments {where}"
        " ORDER BY attachment, written, digest"
    )
    rows = []
    for attachment, written, content, digest in connection.execute(query, values):
        if _compute_checksum(content) != digest:
            raise ValueError(f"the attachment {attachment!r} does not match its checksum")
        rows.append(AttachmentRow(attachment, written, content))
    return rows


def select_attachment_names(connection: Connection) -> list[str]:
    if not has_attachments(connection):
        return []
    query = "SELECT DISTINCT attachment FROM attachments ORDER BY 1"
    return [name for (name,) in connection.execute(query)]


def insert_attachments(connection: Connection, rows: Iterable[AttachmentRow]) -> None:
    migrate_schema(connection)
    connection.executemany(
        "INSERT INTO attachments VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(name, written, _compute_checksum(content), content) for name, written, content in rows],
    )


def replace_attachment(connection: Connection, name: str, content: bytes) -> None:
    """Replace the current version, even if the clock has been set back since it was written."""
    migrate_schema(connection)
    timestamp = time.time_ns()
    query = (
        "SELECT rowid, written FROM attachments WHERE attachment = ?"
        " ORDER BY written DESC, digest DESC LIMIT 1"
    )
    for row_id, previous_timestamp in connection.execute(query, [name]).fetchall():
        timestamp = max(timestamp, previous_timestamp + 1)
        connection.execute("DELETE FROM attachments WHERE rowid = ?", [row_id])
    insert_attachments(connection, [AttachmentRow(name, timestamp, content)])


def _compute_checksum(content: bytes) -> bytes:
    return blake2b(content, digest_size=16).digest()
