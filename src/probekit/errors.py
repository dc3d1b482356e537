"""The one error that probekit raises for bad input, and telling a full disk from other failures."""

import errno
import os

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ProbekitError(Exception):
    """Bad input, or a step that cannot run. The message is written for the user and stands alone."""


def is_full_disk(error: BaseException) -> bool:
    """By its words and its causes, since libraries wrap it in errors of their own."""
    if any(os.strerror(code) in str(error) for code in _NO_ROOM):
        return True
    return error.__cause__ is not None and is_full_disk(error.__cause__)
