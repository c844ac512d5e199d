"""The errors that users can expect, each reported as one message with an exit code."""


class Diagnosis(str):
    """A message that reads "problem; fix", and keeps both parts for displays that show them apart."""

    problem: str
    fix: str

    @classmethod
    def of(cls, problem: str, fix: str) -> "Diagnosis":
        message = cls(f"{problem}; {fix}")
        message.problem, message.fix = problem, fix
        return message


class FarmError(Exception):
    exit_code = 3


class BadInput(FarmError):
    """The message names the file, key or option, and the fix. Nothing was stored."""

    exit_code = 2


class NotFound(BadInput):
    """A run, job, test or finding that the farm doesn't hold."""


class Unavailable(FarmError):
    """Something that a job needs can't be had: a source, a package, an image. Another host wouldn't help."""


class HostLost(Unavailable):
    """The host's engine doesn't answer or can't start jobs. Another host may do."""
