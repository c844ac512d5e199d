"""A git repository whose commits have set authors and times."""

import os
import subprocess
import textwrap


class Repository:
    def __init__(self, folder, remote=None):
        self.folder, self.clock = folder, 1_700_000_000
        folder.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")
        if remote:
            self.git("remote", "add", "origin", remote)

    def git(self, *words, author="Author One"):
        settings = ["-c", f"user.name={author}", "-c", "user.email=author@example.com", "-c", "commit.gpgsign=false"]
        variables = os.environ | {"GIT_COMMITTER_DATE": f"{self.clock} +0000"}
        return subprocess.check_output(["git", *settings, *words], cwd=self.folder, env=variables, text=True).strip()

    def commit(self, subject, files=(), *, seconds=60, **who):
        """A file that is None is deleted."""
        for name, text in dict(files).items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(textwrap.dedent(text))
        self.clock += seconds
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject, **who)
        return self.git("rev-parse", "HEAD")
