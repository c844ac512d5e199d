def test_history_splits_the_next_run_but_not_a_file_whose_tests_all_skipped(farm):
    imports = farm.folder / "imports"
    head = f"import pytest\nwith open({str(imports)!r}, 'a') as file: print(__name__, file=file)\n"
    farm.write_suite(head + "def test_only(): pass", "workers = 2\nsplit_collection = true")
    farm.write("sample/tests/test_idle.py", head + "def test_idle(): pytest.skip('not today')")
    seen = []
    for _ in range(2):
        farm.run_sample()
        assert farm.outcomes() == {"test_only": "passed", "test_idle": "skipped"}
        seen.append([imports.read_text().count(name) for name in ("test_sample", "test_idle")])
        imports.unlink()
    assert seen == [[2, 2], [1, 2]]
