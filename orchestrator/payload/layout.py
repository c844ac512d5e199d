"""Names that the payload's processes agree on."""

ENTRY = "run_job.py"
CODE_FOLDER = "payload"
PACKAGE = "farm_payload"
SPARE_FOLDER = "spare"

JOURNAL_FORMAT = 1
FACTS_FORMAT = 1

ROUND_VARIABLE = "FARM_ROUND"
"""Names the folder of one pytest run: its plan, its output, and each process's events and stack."""
EVENTS_SUFFIX = ".events"
STACK_SUFFIX = ".stack"
REPORT_FILE = "report.json"
