"""The folders, variables and pytest command of a job."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from ..order import ENTRY, PACKAGE, SOURCE_FOLDER, Order

_LONGEST_TEMP = 30
"""A unix socket's path holds 107 bytes, and pytest's `tmp_path` takes about 75 of them."""


class Workspace:
    def __init__(self, folder: Path, order: Order) -> None:
        self.folder = folder
        self.order = order
        self.source = folder / SOURCE_FOLDER
        self.start = (self.source / order.subdir).resolve()
        writable = os.access(folder, os.W_OK)
        self.scratch = Path(tempfile.mkdtemp(prefix="farm-", dir=folder if writable else None))
        is_short = len(str(self.scratch)) <= _LONGEST_TEMP
        self._temp = tempfile.mkdtemp(prefix="farm-", dir=self.scratch if is_short else None)
        self.env = {
            "PYTHONHASHSEED": "0",  # sets of strings then give the same parameter ids in every process
            **{name: value for name, value in os.environ.items() if name not in order.unset},
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._temp),
            **{name: self.expand(value) for name, value in order.env.items()},
        }

    def expand(self, text: str) -> str:
        return text.replace("{source}", str(self.source))

    def expand_all(self, texts: list[str]) -> list[str]:
        return [self.expand(text) for text in texts]

    def suite_env(self) -> dict[str, str]:
        folders = [os.path.normpath(self.start / folder) for folder in self.expand_all(self.order.pythonpath)]
        path = os.pathsep.join(filter(None, [*folders, self.env.get("PYTHONPATH")]))
        return {**self.env, "PYTHONPATH": path} if path else dict(self.env)

    def pytest_command(self, *, one_at_a_time: bool) -> list[str]:
        order = self.order
        args = self.expand_all([*order.args, *order.extra_args])
        plugins = [f"{PACKAGE}.session.plugin"]
        if self.env.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD") or "--disable-plugin-autoload" in args:
            plugins += ["xdist", "pytest_jsonreport"]
        options = [*(word for name in plugins for word in ("-p", name)), "--rootdir=.", "--json-report"]
        if not {"no:xdist", "-pno:xdist"} & set(args):
            options.append(f"--numprocesses={order.workers}")
            args += [f"--numprocesses={min(1, order.workers)}"] if one_at_a_time else []
        return [*self.expand_all(order.wrapper), sys.executable, str(self.folder / ENTRY), "pytest", *options, *args]

    def clean_up(self) -> None:
        for folder in (self._temp, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)
