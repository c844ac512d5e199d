"""The variables that jobs and builds get from this machine: mirrors, a proxy, a private CA."""

import configparser
import contextlib
import os
import ssl
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from orchestrator.config.files import path_from
from orchestrator.config.settings import Config
from orchestrator.environments.cache import digest
from orchestrator.environments.tools import redact
from orchestrator.model.errors import Diagnosis, Unavailable

_BASIC = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "TMPDIR")
_BASIC_ON_WINDOWS = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERNAME"),
    *("PROGRAMFILES", "PROGRAMDATA", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)
PROXY_VARIABLES = tuple(
    spelling for kind in ("http", "https", "all", "no") for spelling in (f"{kind}_proxy", f"{kind}_proxy".upper())
)
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_UV_PREFIXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_HTTP_", "UV_INSECURE_HOST", "UV_EXCLUDE_NEWER")


def inherited(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def basic_variables() -> dict[str, str]:
    return inherited(_BASIC + _BASIC_ON_WINDOWS if os.name == "nt" else _BASIC)


def variables_without_toolkit() -> dict[str, str]:
    """The machine's programs and its driver, but no folder of its own CUDA toolkit."""
    programs = [folder for folder in _folders("PATH") if not _holds_toolkit(folder)]
    variables = basic_variables() | {"PATH": os.pathsep.join(programs) or os.defpath}
    drivers = [
        folder
        for folder in _folders("LD_LIBRARY_PATH")
        if os.path.exists(Path(folder, "libcuda.so.1")) and not any(Path(folder).glob("libnvrtc.so*"))
    ]
    return variables | ({"LD_LIBRARY_PATH": os.pathsep.join(drivers)} if drivers else {})


def _folders(variable: str) -> list[str]:
    return [folder for folder in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(folder)]


def _holds_toolkit(folder: str) -> bool:
    """Debian puts nvcc beside `sh`, and no job can do without that folder."""
    has_compiler = any(os.path.exists(Path(folder, name)) for name in ("nvcc", "nvcc.exe"))
    return (has_compiler and not os.path.exists(Path(folder, "sh"))) or "NVIDIA GPU Computing Toolkit" in folder


@dataclass(frozen=True)
class Indexes:
    variables: dict[str, str]
    """What uv needs to reach its indexes, here or in a container."""
    conda_channel: str
    ca_bundle: Path | None
    cache: Path

    @classmethod
    def of(cls, config: Config) -> "Indexes":
        build, pip = config.settings.build, _pip_settings()
        variables = inherited([*PROXY_VARIABLES, *(name for name in os.environ if name.startswith(_UV_PREFIXES))])
        index = _first("UV_DEFAULT_INDEX", "UV_INDEX_URL") or build.index_url or _uv_index() or pip.get("index-url")
        if index:
            variables["UV_DEFAULT_INDEX"] = index
        for name, key in (("UV_EXTRA_INDEX_URL", "extra-index-url"), ("UV_INSECURE_HOST", "trusted-host")):
            if pip.get(key):
                variables.setdefault(name, " ".join(pip[key].split()))
        bundle = build.ca_bundle or _first("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE") or pip.get("cert")
        ca_bundle = path_from(config.folder, bundle) if bundle else None
        if ca_bundle and not ca_bundle.is_file():
            raise Unavailable(
                Diagnosis.of(f"{ca_bundle}: no such CA bundle", "correct [build] ca_bundle or SSL_CERT_FILE")
            )
        channel = _first("FARM_CONDA_CHANNEL") or build.conda_channel or "conda-forge"
        return cls(variables, channel, ca_bundle, config.home.cache)

    @property
    def identity(self) -> str:
        """Changes when other indexes may give other answers, but not with a password."""
        names = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_EXCLUDE_NEWER")
        return digest([redact(self.variables.get(name, "")) for name in names], redact(self.conda_channel))

    @property
    def trusted_certificates(self) -> Path | None:
        """For a container, whose image may hold none. A private CA is often added to the system's."""
        default = ssl.get_default_verify_paths().cafile
        bundles = (self.ca_bundle, default, *_SYSTEM_BUNDLES)
        return next((Path(bundle) for bundle in bundles if bundle and Path(bundle).is_file()), None)

    def local_variables(self, base: dict[str, str] | None = None) -> dict[str, str]:
        """For a tool on this machine. Other settings of uv would make the outcome depend on who calls."""
        outer = {name: value for name, value in (base or os.environ).items() if not name.startswith("UV_")}
        trust = {"SSL_CERT_FILE": str(self.ca_bundle)} if self.ca_bundle else {"UV_SYSTEM_CERTS": "1"}
        return outer | self.variables | trust | {"UV_CACHE_DIR": str(self.cache / "uv")}


def _first(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _pip_settings() -> dict[str, str]:
    """uv ignores pip's configuration, which is where most people have their mirror."""
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    user = platformdirs.user_config_path("pip", appauthor=False, roaming=True)
    files = [Path("/etc", name), Path.home() / ".pip" / name, user / name, Path(_first("PIP_CONFIG_FILE") or "")]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError):
        parser.read(files, encoding="utf-8-sig")
    sections = [section for section in ("global", "install") if section in parser]
    settings = {key.replace("_", "-"): value for section in sections for key, value in parser[section].items()}
    given = {name: value for name, value in os.environ.items() if name.startswith("PIP_") and value}
    return settings | {name.removeprefix("PIP_").lower().replace("_", "-"): value for name, value in given.items()}


def _uv_index() -> str | None:
    """Of the user's uv.toml. That of a project is no business of the farm's."""
    file = platformdirs.user_config_path("uv", appauthor=False, roaming=True) / "uv.toml"
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return None
    defaults = [index.get("url") for index in settings.get("index", []) if index.get("default")]
    return next(iter(defaults), settings.get("index-url"))
