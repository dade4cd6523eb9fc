"""Where and how local weights run."""

from dataclasses import dataclass

from store import InputError


@dataclass(frozen=True, slots=True)
class Machine:
    """The machine flags. Of these, only the kind of device and the dtype are part of a model's identity."""

    device: str = "auto"
    dtype: str = "auto"
    batch_size: int | None = None  # None sizes the batch from free memory
    compile: bool = False
    deterministic: bool = False  # one request at a time, so that no output depends on its neighbours
    workers: int | None = None
    ray_address: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        for flag, value in (("--batch-size", self.batch_size), ("--workers", self.workers)):
            if value is not None and value < 1:
                raise InputError(f"{flag} is {value}; it must be at least 1.")
        if self.deterministic and self.batch_size not in (None, 1):
            raise InputError(
                f"--deterministic runs one request at a time, so it cannot go with --batch-size {self.batch_size}. "
                "Drop one of the two."
            )

    @property
    def fixed_batch_size(self) -> int | None:
        return 1 if self.deterministic else self.batch_size

    @property
    def uses_ray(self) -> bool:
        return self.ray_address is not None or (self.workers or 1) > 1
