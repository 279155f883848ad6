"""Telling Ctrl-C from the other signals that stop specctl."""


class Terminated(KeyboardInterrupt):
    """SIGHUP or SIGTERM: this process must end, but nobody has asked to give the work up."""
