"""The one exception that probekit raises on purpose."""


class ProbekitError(Exception):
    """Bad input, or a step that cannot run. The message is written for the user and stands alone."""
