"""Makes a new database at once, as the migrations would step by step. Alembic is slow to import."""

import secrets

from sqlalchemy import Connection, insert

from orchestrator.store.schema import identity, metadata


def create_schema(connection: Connection, revision: str) -> None:
    metadata.create_all(connection, checkfirst=False)
    connection.execute(insert(identity).values(token=secrets.token_hex(8)))
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (revision,))
