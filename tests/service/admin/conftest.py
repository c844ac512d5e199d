import pytest


@pytest.fixture
def night(farm):
    """Stores a run of that time, whose tests have the outcomes given by name."""

    def store(label, time, *more, padding="", **outcomes):
        cases = [
            f'<testcase classname="tests.test_it" name="{name}">'
            + {"passed": "", "skipped": f'<skipped message="reason of {label}"/>'}[outcome]
            + "</testcase>"
            for name, outcome in outcomes.items()
        ]
        text = f'<testsuites><testsuite name="pytest">{"".join(cases)}</testsuite></testsuites><!-- {padding} -->'
        report = farm.write(f"{label}.xml", text)
        farm.command("import", report, "--suite", "it", "--env", "e", "--label", label, "--time", time, *more)

    return store
