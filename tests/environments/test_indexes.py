"""Mirrors, proxies and private CAs, whose passwords must stay out of everything that is kept."""

import os

import pytest

from orchestrator.backends.docker.backend import DockerBackend
from orchestrator.config.hosts import HostTable
from orchestrator.environments.images.layers import image_tag
from orchestrator.environments.indexes import PROXY_VARIABLES, Indexes
from orchestrator.environments.resolve.conda import install_conda, solve_conda
from orchestrator.environments.resolve.wheels import resolve_wheels
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.errors import Unavailable
from tests.support.docker_engine import (
    PLATFORM,
    config_in,
    docker,
    in_image,
    quiet,
    remove_image,
    require_docker,
    spec_for,
)
from tests.support.docker_mirror import PASSWORD, Mirror

TARGET = Target.of(spec_for().environment)


@pytest.fixture
def mirror(tmp_path):
    mirror = Mirror(tmp_path, tls=True)
    mirror.publish("inhouse", "1")
    yield mirror
    mirror.close()


@pytest.fixture
def no_settings(home, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_", "FARM_CONDA")) or name in PROXY_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home.root))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")


@pytest.mark.usefixtures("no_settings")
class TestOnThisMachine:
    def test_the_mirror_and_ca_of_farm_toml(self, mirror, tmp_path):
        mirror.publish_conda("inhouse", PLATFORM)
        build = {"index_url": f"{mirror.url}/simple", "conda_channel": f"{mirror.url}/conda", "ca_bundle": "ca.pem"}
        indexes = Indexes.of(config_in(tmp_path, build=build))
        assert resolve_wheels(["inhouse"], TARGET, indexes) == {"inhouse": "1"}
        install_conda(solve_conda(["inhouse"], PLATFORM, indexes), PLATFORM, tmp_path / "prefix", indexes)
        kept = [path.read_text() for path in (tmp_path / "prefix").rglob("*") if path.is_file()]
        assert "content" in kept
        assert PASSWORD not in str(kept)

    def test_an_untrusted_mirror_is_refused_without_showing_its_password(self, mirror, tmp_path):
        build = {"index_url": f"{mirror.url}/simple", "conda_channel": f"{mirror.url}/conda"}
        indexes = Indexes.of(config_in(tmp_path, build=build))
        with pytest.raises(Unavailable, match="certificate") as python:
            resolve_wheels(["inhouse"], TARGET, indexes)
        with pytest.raises(Unavailable, match=r"127\.0\.0\.1") as conda:
            solve_conda(["inhouse"], PLATFORM, indexes)
        assert PASSWORD not in f"{python.value}{conda.value}"

    def test_the_mirror_of_pip_conf_through_a_proxy(self, tmp_path, monkeypatch):
        proxy, behind = Mirror(tmp_path, tls=False), "http://127.0.0.1:9/simple"
        proxy.publish("inhouse", "2")
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {behind}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert resolve_wheels(["inhouse"], TARGET, Indexes.of(config_in(tmp_path))) == {"inhouse": "2"}
        assert proxy.served[0] == f"{behind}/inhouse/"
        proxy.close()


@pytest.mark.docker
@pytest.mark.indexes
@pytest.mark.usefixtures("shared_cache")
def test_no_password_stays_in_an_image_or_a_lock(mirror, tmp_path, monkeypatch):
    require_docker()
    proxy = Mirror(tmp_path, tls=False)
    # A new version, so that the layer isn't there from an earlier session.
    proxy.publish("proxied", str(os.getpid()))
    trusted = Indexes.of(config_in(tmp_path)).trusted_certificates.read_text()
    (tmp_path / "bundle.pem").write_text(trusted + (tmp_path / "ca.pem").read_text())
    monkeypatch.setenv("UV_INDEX", f"{mirror.url}/simple http://127.0.0.1:9/simple")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    backend = DockerBackend(config_in(tmp_path, build={"ca_bundle": "bundle.pem"}), HostTable(name="local"))
    lock = backend.prepare(spec_for(with_packages=("inhouse", "proxied")), None, quiet)
    proxy.close()
    try:
        assert in_image(lock, "python -c 'import inhouse, proxied; print(1)'") == "1\n"
        assert in_image(lock, f"grep -rlsF -D skip {PASSWORD} /etc /opt /root /run /tmp /var; echo $?") == "1\n"
        kept = docker("history", "--no-trunc", image_tag(lock)) + docker("inspect", image_tag(lock))
        assert PASSWORD not in kept + lock.model_dump_json()
    finally:
        remove_image(lock)
