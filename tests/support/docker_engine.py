"""The Docker engine, base image and package cache that tests of real environments share."""

import functools
import json
import os
import re
import socket
import subprocess

import pytest

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.environments.images.layers import image_tag
from orchestrator.model.environment import Environment, platform_name
from orchestrator.model.job import JobSpec
from orchestrator.model.suite import Suite
from tests.support.engines import require

PLATFORM = platform_name("linux", os.uname().machine)
TELL_IMPORTS = ("-IBv", "-cimport mailbox, six, xdist, pytest")
COMPILED = re.compile(r"code object from (\S+\.py)$", re.MULTILINE)
"""Finds the modules whose bytecode was missing or stale, in what Python says with `TELL_IMPORTS`."""
WITH_SIX = {"wheel": {"install": {"packages": ["six"]}}, "conda": {"install": {"conda": ["six"]}}}


def docker(*words, check=True):
    done = subprocess.run(["docker", *map(str, words)], capture_output=True, text=True, timeout=600)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def in_image(lock, script):
    path = "--env=PATH=/opt/farm/env/bin:/usr/bin:/bin:/sbin"
    return docker("run", "--rm", "--network=none", "--entrypoint=sh", path, image_tag(lock), "-c", script)


def remove_image(lock):
    """By all its tags. The layers that it shares have tags of their own and stay."""
    docker("rmi", *json.loads(docker("inspect", image_tag(lock)))[0]["RepoTags"])


@functools.cache
def _has_base_image():
    image = os.environ.get("FARM_BASE_IMAGE")
    try:
        return bool(image and docker("images", "--quiet", image, check=False))
    except FileNotFoundError:
        return False


def require_docker():
    require(_has_base_image(), "a Docker engine that holds FARM_BASE_IMAGE (see scripts/make-base-image)")


def cache_of_all_workers(tmp_path_factory):
    """So that each package is unpacked, and each layer built, only once. The caller's own FARM_CACHE wins."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return os.environ.get("FARM_CACHE") or str(common / "farm-cache")


@pytest.fixture
def shared_cache(tmp_path_factory, monkeypatch):
    cache = cache_of_all_workers(tmp_path_factory)
    monkeypatch.setenv("FARM_CACHE", cache)
    return cache


def config_in(folder, **settings):
    return Config(Settings.model_validate(settings), folder, Home(folder / "home"))


def spec_for(mode="wheel", cuda="13", *, suite=None, platform=PLATFORM, python="3.12", **choices):
    environment = Environment(name="test", mode=mode, cuda=cuda, platform=platform, python=python, device="none")
    suite = Suite.model_validate({"name": "sample", "gpus": 0, **(suite or {})})
    return JobSpec(suite=suite, environment=environment, backend="test", **choices)


def quiet(_):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
