"""Stands in for compute-sanitizer: its options, its log and its exit status, as version 2025.3.1 has them."""

import argparse
import os
import subprocess
import sys

parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("--log-file", "--require-cuda-init", "--launch-timeout", "--leak-check", "--tool"):
    parser.add_argument(name)
parser.add_argument("--report-api-errors", default="explicit")
parser.add_argument("--print-limit", default="100")
parser.add_argument("--error-exitcode", type=int)
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()
names = [word.partition("=")[0] for word in sys.argv[1 : -len(options.command)] if word.startswith("--")]
if len(set(names)) < len(names):
    sys.exit("an option cannot be specified more than once")

path = options.log_file or os.devnull
with open(path, "a", buffering=1) as log:
    log.write("========= COMPUTE-SANITIZER\n")
    variables = {"FAKE_LOG": path, "FAKE_LIMIT": options.print_limit, "FAKE_API_ERRORS": options.report_api_errors}
    status = subprocess.run(options.command, env=os.environ | variables).returncode
    if options.leak_check == "full":
        log.write("========= Leaked 1,024 bytes at 0x7f31bc800000\n")
        log.write("=========     Saved host backtrace up to driver entry point at allocation time\n========= \n")
        log.write("========= LEAK SUMMARY: 1024 bytes leaked in 1 allocations\n")
    if status < 0:
        log.write("========= Error: process didn't terminate successfully\n")
        log.write("=========     The application may have hit an error when dereferencing Unified Memory\n")
    if status:
        log.write("========= Target application returned an error\n")
    with open(path) as written:
        errors = written.read().count("========= \n")
    log.write(f"========= ERROR SUMMARY: {errors} errors\n")
sys.exit(options.error_exitcode if errors and options.error_exitcode else abs(status))
