"""The SQLite database: schema, migrations and queries."""
