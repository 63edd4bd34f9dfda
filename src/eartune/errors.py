"""The error that commands show without a traceback."""


class EartuneError(Exception):
    """Something the user can put right. The message names the value, its place and the fix."""
