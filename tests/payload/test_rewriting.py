from tests.support.payload import outcomes, results, run_job

WRITING = {"PYTHONDONTWRITEBYTECODE": ""}


def test_workers_rewrite_files_ahead_of_collection_and_failures_read_as_ever(tmp_path):
    files = {
        "conftest.py": "collect_ignore = ['test_unused.py']",
        "test_a.py": "def test_sum():\n    two = 2\n    assert two + two == 5",
        "test_unused.py": "raise SystemExit",
        "apart/test_left_out.py": "",
    }
    journal = run_job(tmp_path, files, workers=2, leave_out=["apart"], variables=WRITING)
    failure = results(journal)["test_sum"]
    assert (failure.reason, failure.location) == ("assert (2 + 2) == 5", "test_a.py:3")
    cached = {path.name.partition(".")[0] for path in (tmp_path / "source").rglob("test_*.pyc")}
    assert cached == {"test_a", "test_unused"}


def test_a_file_that_warns_or_is_broken_still_fails_its_collection(tmp_path):
    files = {
        "pytest.ini": "[pytest]\nfilterwarnings = error",
        "test_broken.py": "def test_x(:",
        "test_fine.py": "def test_fine(): pass",
        "test_tuple.py": "def test_x():\n    assert (0, 'always true')",
    }
    journal = run_job(tmp_path, files, workers=2, variables=WRITING)
    assert outcomes(journal) == {"test_broken.py": "error", "test_fine": "passed", "test_tuple.py": "error"}
