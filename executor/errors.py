"""What can go wrong that a caller should tell apart."""


class InputError(ValueError):
    """A checkpoint, prompt or setting cannot be used. The message is one line: the cause and the way out."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a device ran out of memory, so that a smaller batch may succeed."""
    if isinstance(error, MemoryError):
        return True
    # Only CUDA has an exception class for this; the CPU and MPS allocators raise a plain RuntimeError.
    signs = ("out of memory", "can't allocate memory", "not enough memory", "cublas_status_alloc_failed")
    return isinstance(error, RuntimeError) and (
        type(error).__name__ == "OutOfMemoryError" or any(sign in str(error).lower() for sign in signs)
    )


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".: ") if lines else type(error).__name__
