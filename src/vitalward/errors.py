"""The error that users can mend."""


class InputError(ValueError):
    """A bad file, rule, setting or argument. The message names the place, the cause and the mend.

    The command line prints it without a traceback and exits with status 2.
    """
