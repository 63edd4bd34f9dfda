"""The error that commands show without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USER_ERROR_EXIT_CODE = 2


class EartuneError(Exception):
    """Something the user can put right. The message names the value, its place and the fix."""


@contextmanager
def exiting_on_user_error() -> Iterator[None]:
    """For code that Hydra calls, since it would print a traceback."""
    try:
        yield
    except EartuneError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(USER_ERROR_EXIT_CODE) from None


def damaged(path: Path, error: Exception) -> EartuneError:
    cause = str(error).partition("\n")[0]
    return EartuneError(f"{path} is damaged ({cause}). Restore it from a copy.")
