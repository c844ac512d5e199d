from tests.support.payload import outcomes, run_job


def test_ids_do_not_name_the_job_s_own_folders(tmp_path):
    source = """
        import os, tempfile, pytest
        places = [__file__, pytest.__file__, os.path.join(tempfile.gettempdir(), "x"), "/usr/lib"]
        @pytest.mark.parametrize("path", places)
        def test_p(path): pass
    """
    journal = run_job(tmp_path / "jöb 1", {"test_a.py": source}, workers=2)
    paths = ["{source}/test_a.py", "{site-packages}/pytest/__init__.py", "{tmp}/x", "/usr/lib"]
    assert outcomes(journal) == {f"test_p[{path}]": "passed" for path in paths}


def test_reasons_do_not_name_them_either(tmp_path):
    journal = run_job(tmp_path, {"test_a.py": "import pytest\ndef test_a(): pytest.skip(f'no {__file__}.ptx')"})
    assert [result.reason for result in journal.account.results] == ["no {source}/test_a.py.ptx"]
