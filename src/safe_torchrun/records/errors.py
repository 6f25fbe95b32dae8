"""The errors that reach the user as a message and an exit status, never as a traceback."""

EXIT_STOPPED = 1
EXIT_USAGE = 2
EXIT_REFUSED = 78  # EX_CONFIG in sysexits.h


class UsageError(Exception):
    """The command line, a variable or a file of the user's cannot be understood."""


class Refusal(Exception):
    """The job is certain to fail as it stands. The text gives the cause, then the fix."""
