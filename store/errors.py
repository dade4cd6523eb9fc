"""The errors that the command line turns into one line."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the way out."""


class StoreError(RuntimeError):
    """The database could not be written or read just now (a full disk, a lock). What it held is safe."""
