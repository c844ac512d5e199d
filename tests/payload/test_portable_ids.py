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
