"""The errors that users are meant to see."""


class InputError(Exception):
    """Bad usage or input. The message names the file, the cause and the remedy."""


class BadFrameError(InputError):
    """One frame cannot be read. A stream counts it and goes on."""


class CheckError(InputError):
    """The input can be read, but fails a check. A verb exits with 1."""
