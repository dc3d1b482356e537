"""Telling a full disk from other failures."""

import errno
import os

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_full_disk(error: BaseException) -> bool:
    """By its words and its causes, since libraries wrap it in errors of their own."""
    if any(os.strerror(code) in str(error) for code in _NO_ROOM):
        return True
    return error.__cause__ is not None and is_full_disk(error.__cause__)
