import pytest

from orchestrator.config.files import validate
from orchestrator.config.settings import Settings
from orchestrator.model.errors import BadInput


def test_a_host_that_never_answered_is_listed_with_the_reason_and_can_be_drained(farm):
    farm.write("farm.toml", f'[[host]]\nname = "gpu-1"\nurl = "unix://{farm.folder}/none.sock"')
    table = farm.command("hosts").stdout
    assert "gpu-1  docker   down" in table
    assert "none.sock isn't running" in table
    (host,) = farm.document("hosts", "--drain", "gpu-1")["hosts"]
    assert (host["health"], host["platform"], host["gpus"]) == ("drained", None, [])
    assert "did you mean gpu-1?" in farm.command("hosts", "--undrain", "gpu1", expect=2).stderr
    assert "only one of" in farm.command("hosts", "--drain", "gpu-1", "--forget", "gpu-1", expect=2).stderr


@pytest.mark.parametrize(
    "url", ["gpu-1.example.com", "ssh://", "ssh://gpu-1.example.com:port", "unix://", "ssh://me:secret@example.com"]
)
def test_a_bad_url_is_named_by_its_key_and_never_quoted(url):
    with pytest.raises(BadInput, match=r"farm\.toml: host\[1\]\.url: ") as refused:
        validate({"host": [{"name": "gpu-1", "url": url}]}, Settings, "farm.toml")
    assert "secret" not in str(refused.value)
