"""A git repository for a test to commit to."""

import subprocess


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "-b", "main")

    def git(self, *words):
        identity = ["-c", "user.name=Example", "-c", "user.email=example@example.invalid"]
        done = subprocess.run(["git", *identity, *words], cwd=self.folder, text=True, check=True, capture_output=True)
        return done.stdout.strip()

    def commit(self, subject, files=None):
        """A file whose text is None is deleted."""
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).unlink() if text is None else (self.folder / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--allow-empty", "--allow-empty-message", "-m", subject)
        return self.git("rev-parse", "HEAD")
