"""What a user is told when the input, or the fit, is not right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]


class InputError(ValueError):
    """A mistake in the options or the data. `key` is the path of the option to blame, such as ("model", "mu")."""

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message)
        self.message = message
        self.key = key

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.key))}: {self.message}" if self.key else self.message


class DeviceMemoryError(InputError):
    """The work did not fit in the device's memory."""


class ConvergenceWarning(UserWarning):
    """The fit finished without meeting the convergence rules."""


class MisfitWarning(UserWarning):
    """The fitted model does not reproduce the data."""


@contextmanager
def blame(*key: str | int) -> Iterator[None]:
    """Attach an option's path to the errors raised inside that have none."""
    try:
        yield
    except InputError as error:
        error.key = error.key or key
        raise


def name_clash(name: object) -> InputError:
    return InputError(
        f"two things in the results would be named {str(name)!r}. Rename the column or the label behind it; in a "
        "formula, I(column) gives a covariate another name."
    )


def listing(names: Iterable[object], most: int = 12) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid name, or else all of them."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else f"The choices are: {listing(by_folded.values(), 30)}."
