"""What the payload's exit status says about an attempt."""

from orchestrator.backends.protocol import Phase, State

_FROM_OUTSIDE = {1: "SIGHUP", 2: "SIGINT", 9: "SIGKILL", 15: "SIGTERM"}


def state_after(status: int) -> State:
    """A signal shows as its negative in a child process, and as 128 more in a container."""
    signal = -status if status < 0 else status - 128
    if signal in _FROM_OUTSIDE:
        return State(Phase.LOST, f"stopped from outside ({_FROM_OUTSIDE[signal]})")
    return State(Phase.ENDED, f"the payload exited with status {status}" if status else "")
