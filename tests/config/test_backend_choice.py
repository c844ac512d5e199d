"""A bad backend is named wherever it was written, and fixed choices ignore letter case."""

import re

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.service.farm import read_config, reread_config

SWEEP = '[[sweep]]\nname = "n"\ncron = "@daily"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('defaults.backend = "dokcer"', "defaults.backend: unknown backend 'dokcer'; did you mean docker?"),
        (SWEEP + 'backend = "x"', "sweep[1].backend: unknown backend 'x'"),
        (SWEEP + '[[sweep.row]]\n[[sweep.row]]\nbackend = "x"', "sweep[1].row[2].backend: unknown backend 'x'"),
        (SWEEP + 'backend = "docker"\n[[sweep.row]]\npython = "p"\nenv = "e"', "sweep[1].row[1]: --backend doesn't go"),
    ],
)
def test_a_bad_backend_is_named_when_read_and_reread(tmp_path, text, words):
    file = tmp_path / "farm.toml"
    file.touch()
    earlier = read_config(file)
    file.write_text(text)
    for read in (lambda: read_config(file), lambda: reread_config(earlier)):
        with pytest.raises(BadInput, match=re.escape(f"{file}: {words}")):
            read()


def test_letter_case_is_ignored(tmp_path):
    (tmp_path / "farm.toml").write_text("""
        defaults = { backend = "NATIVE", mode = "Conda,conda", cu = "ALL", platform = "Linux-64" }
        notify.severity = "High"
        kubernetes = { registry = "a/b", tolerations = [{ operator = "EXISTS", effect = "noschedule" }] }
    """)
    settings = read_config(tmp_path / "farm.toml").settings
    defaults, (toleration,) = settings.defaults, settings.kubernetes.tolerations
    assert (defaults.backend, defaults.mode, defaults.cu) == ("native", ("conda",), ("12", "13"))
    assert (settings.notify.severity, toleration.operator, toleration.effect) == ("high", "Exists", "NoSchedule")
