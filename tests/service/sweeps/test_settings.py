import pytest

from orchestrator.config.settings import load_config
from orchestrator.model.errors import BadInput

HEAD = '[[sweep]]\nname = "nightly"\n'
SWEEP = HEAD + 'cron = "0 2 * * *"\n'


def settings_of(farm, text):
    return load_config(farm.write("farm.toml", text)).settings


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (HEAD, "sweep[1].cron is required"),
        (HEAD + 'cron = "0 25 * * *"', "sweep[1].cron: '0 25 * * *' has a bad hour"),
        (HEAD + 'cron = "0 0 2 * * *"', "isn't five fields"),
        (HEAD + 'cron = "0 0 30 2 *"', "bad day-of-month"),
        (HEAD + 'cron = "0 0 */31 * 1#2"', "never fires"),
        (SWEEP + 'timezone = "Europe/Berln"', "did you mean Europe/Berlin?"),
        (SWEEP + 'timezone = "Europe"', "unknown time zone"),
        (SWEEP + 'timezone = ""', "unknown time zone"),
        (SWEEP + 'time_zone = "UTC"', "did you mean timezone?"),
        (SWEEP + "catch_up_hours = nan", "catch_up_hours"),
        (SWEEP + 'mode = "weel"', "did you mean wheel?"),
        (SWEEP + '[[sweep.row]]\nmod = "wheel"', "unknown key sweep[1].row[1].mod; did you mean mode?"),
        (SWEEP + '[[sweep.row]]\nbranch = "x"', "move it up to [[sweep]]"),
        (SWEEP + 'mode = "conda"\n[[sweep.row]]\npython = "p"\nenv = "e"', "--mode doesn't go with --python"),
        (SWEEP + 'timezone = "utc"', "did you mean UTC?"),
        (SWEEP + "gpu = false", "sweep[1].gpu: should be a name or a list of names"),
        (SWEEP + 'suite = "a"\nsuites = ["b"]', "suite and suites are the same choice"),
        (SWEEP + 'branch = ""', "sweep[1]: branch ''"),
        (SWEEP + '[[sweep.row]]\npython = "p"\nenv = " "', "sweep[1]: env ' '"),
        (SWEEP + '[sweep.row]\nmode = "conda"', "write [[sweep.row]]"),
        ('[sweep.nightly]\ncron = "0 2 * * *"', "write [[sweep]]"),
        ('[host]\nname = "a"', "write [[host]]"),
        ('[notify]\ndashboard_url = "https://"', "notify.dashboard_url"),
        (SWEEP + SWEEP, "2 tables have the name nightly"),
        ('[[host]]\nname = "a"\n' * 2, "2 tables have the name a"),
        ('[notify]\ndashboard_url = "farm.example.com"', "notify.dashboard_url"),
    ],
)
def test_refusals(farm, text, complaint):
    with pytest.raises(BadInput) as refusal:
        settings_of(farm, text)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        'notify = "json://secret"',
        '[[notify]]\nurls = ["json://secret"]',
        '[notify]\nurls = [["json://secret"]]',
        '[notify]\nurl = "json://secret"',
        '[notify]\ndashboard_url = "json://secret"',
    ],
)
def test_no_refusal_quotes_a_url(farm, text):
    with pytest.raises(BadInput, match="notify") as refusal:
        settings_of(farm, text)
    assert "json://secret" not in str(refusal.value)


def test_rows_take_the_sweeps_choices_under_their_option_names(farm):
    rows = '[[sweep.row]]\nmode = "conda"\n[[sweep.row]]\ncu = 12\nno_gpu = false\nrefresh = false\nsuites = ["b"]'
    (sweep,) = settings_of(farm, SWEEP + f'suite = "a"\ncu = "all"\nno-gpu = true\nwith = "numpy"\n{rows}').sweep
    assert [(row.suites, row.mode, row.cu, row.no_gpu, row.with_, row.refresh) for row in sweep.rows()] == [
        (("a",), ("conda",), ("12", "13"), True, ("numpy",), True),
        (("b",), (), ("12",), False, ("numpy",), False),
    ]
