"""compute-sanitizer's errors land on the tests that caused them. A stand-in writes what the real tool does."""

import sys
from pathlib import Path

import pytest

from tests.support.payload import outcomes, results, run_job

KERNELS = r"""
    import os

    def report(*lines):
        with open(os.environ["FAKE_LOG"], "r+") as log:
            if log.read().count("========= \n") < int(os.environ["FAKE_LIMIT"]):
                log.write("".join(f"========= {line}\n" for line in (*lines, "")))

    def overrun(kernel, threads=2):
        for thread in range(threads):
            report(
                "Invalid __global__ write of size 4 bytes",
                f"    at {kernel}+0x70 in kernels.cu:2",
                f"    by thread ({thread},0,0) in block (0,0,0)",
                "    Access to 0x7fb0ac578400 is out of bounds",
            )

    def bad_call():
        if os.environ["FAKE_API_ERRORS"] != "no":
            report('Program hit CUDA_ERROR_INVALID_VALUE (error 1) on CUDA API call to cuMemFree_v2.')
"""
TESTS = """
    import ctypes, subprocess, sys, pytest
    from kernels import *

    def test_before(): pass
    def test_silent(): overrun("silent")
    def test_api_error(): bad_call()
    def test_warning(): report("Warning: Race reported between Read access at k+0x80 in kernels.cu:5")
    def test_child(): subprocess.run([sys.executable, "-c", "import kernels; kernels.overrun('child')"], check=True)
    def test_own_failure(): assert 0, "its own"
    def test_noticed(): overrun("noticed"); raise RuntimeError("launch failed")
    @pytest.mark.xfail
    def test_xfail(): overrun("xfail"); assert 0
    def test_race(): report("Error: Race reported between Write access at race+0x60 in kernels.cu:5")
    def test_crash(): overrun("crash"); ctypes.string_at(0)
    def test_after(): pass
"""
WRITE = "compute-sanitizer: Invalid __global__ write of size 4 bytes at {} in kernels.cu:2"


def install(folder, text=None):
    folder.mkdir(parents=True)
    program = folder / "compute-sanitizer"
    program.write_text(text or f"#!{sys.executable}\n" + Path(__file__).with_name("fake_sanitizer.py").read_text())
    program.chmod(0o755)
    return str(program)


def sanitize(tmp_path, tests, *options, **order):
    wrapper = [install(tmp_path / "the tool"), *options]
    files = {"kernels.py": KERNELS, "test_a.py": tests}
    return run_job(tmp_path / "job", files, wrapper=wrapper, pythonpath=["."], **order)


@pytest.mark.parametrize("order", [{"workers": 2}, {"workers": 2, "extra_args": ["-n0"]}], ids=["xdist", "serial"])
def test_errors_land_on_their_tests(tmp_path, order):
    journal = sanitize(
        tmp_path, TESTS, "--error-exitcode", "9", "--log-file=mine.log", "--report-api-errors=no", **order
    )
    found = results(journal)
    assert {name: (str(it.outcome), it.reason) for name, it in found.items() if name != "test_own_failure"} == {
        **dict.fromkeys(("test_before", "test_api_error", "test_warning", "test_after"), ("passed", None)),
        **{f"test_{name}": ("failed", WRITE.format(name)) for name in ("silent", "child", "noticed", "xfail")},
        "test_race": ("failed", "compute-sanitizer: Race reported between Write access at race in kernels.cu:5"),
        "test_crash": ("crashed", WRITE.format("crash") + ". The process was killed by SIGSEGV during call"),
    }
    assert "its own" in found["test_own_failure"].reason
    assert "0x7fb0ac578400 is out of bounds\n[and 1 more like it]" in found["test_noticed"].traceback
    assert "launch failed" in found["test_noticed"].traceback
    assert "Warning: Race reported" in journal.log
    assert not journal.account.problems


@pytest.mark.parametrize("workers", [0, 1])
def test_errors_outside_tests_are_an_error_of_the_job(tmp_path, workers):
    tests = "import kernels\nkernels.overrun('early')\ndef test_one(): pass"
    journal = sanitize(tmp_path, tests, "--leak-check=full", workers=workers)
    assert outcomes(journal) == {"test_one": "passed", "(wrapper)": "error"}
    stray = results(journal)["(wrapper)"]
    assert stray.reason.startswith("compute-sanitizer, while collecting test_a.py: Invalid __global__ write")
    assert "Leaked 1,024 bytes" in stray.traceback


def test_a_full_log_hides_no_later_error(tmp_path):
    tests = "from kernels import *\ndef test_many(): overrun('many', 5)\ndef test_api(): bad_call()"
    journal = sanitize(tmp_path, tests, "--print-limit", "3", "--error-exitcode=1")
    assert outcomes(journal) == {"test_many": "failed", "test_api": "failed"}


@pytest.mark.parametrize(("variable", "folder"), [("PATH", "."), ("CUDA_HOME", "bin")])
def test_it_is_found(tmp_path, variable, folder):
    install(tmp_path / "cuda" / folder)
    variables = {"PATH": "", variable: str(tmp_path / "cuda")}
    journal = run_job(tmp_path, {"test_a.py": "def test_a(): pass"}, wrapper=["compute-sanitizer"], variables=variables)
    assert outcomes(journal) == {"test_a": "passed"}


@pytest.mark.parametrize(("text", "problem"), [(None, "isn't on PATH"), ("#!/bin/sh\n", "can't start Python")])
def test_a_missing_or_broken_one_is_named(tmp_path, text, problem):
    if text:
        install(tmp_path / "bin", text)
    variables = {"PATH": str(tmp_path / "bin")}
    journal = run_job(tmp_path, {"test_a.py": "def test_a(): pass"}, wrapper=["compute-sanitizer"], variables=variables)
    assert not outcomes(journal)
    assert problem in journal.account.problems[0]
