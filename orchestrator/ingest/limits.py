"""How much an import may hold. Each limit lies far above real reports."""

MIB = 1024 * 1024

REPORT_BYTES = 256 * MIB
"""Of one report, unpacked."""
UNPACKED_BYTES = 1024 * MIB
"""Of all that one import unpacks or reads."""
FACTS_BYTES = 4 * MIB
MEMBERS = 20_000
PACKING_DEPTH = 4
"""Layers of zip, tar and gzip."""
LOG_LINES = 5_000_000
XML_DEPTH = 64
TRACEBACK_CHARS = 8000
REASON_CHARS = 2000
