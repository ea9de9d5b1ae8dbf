"""The library's errors and warnings, and helpers that build their messages."""

import difflib
import importlib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

_MOST_LISTED = 12


class ShiftError(ValueError):
    """A declaration, file or argument is invalid. It is raised before anything is changed."""

    # The path to the invalid key. The reader of a file uses it to find the line.
    keys: tuple[object, ...] = ()
    # Whether the message already names the file.
    is_placed = False


class UnknownParameterError(ShiftError, KeyError):
    """The parameter does not exist. This is also a `KeyError`, because RobustRLlib programs catch that type."""

    def __str__(self) -> str:
        return str(self.args[0])


class UnsupportedError(ShiftError, NotImplementedError):
    """The simulator does not support the request. This is also a `NotImplementedError`, for RobustRLlib programs."""


class NoEntityError(ShiftError):
    """The model has no entity that matches an index, or no matching entity supports the parameter.

    Attributes:
        item: The item of the index that caused the error, if a single item caused it.
    """

    item: object = None


class ShiftWarning(UserWarning):
    """A declaration is valid, but part of it does not do what it appears to."""


class NoEffectWarning(ShiftWarning):
    """A declaration is valid, but cannot change the simulation."""


class StartStateWarning(ShiftWarning):
    """A shift makes episodes start in an implausible state, such as a foot inside the floor."""


def listing(names: Iterable[object]) -> str:
    """Join names for a message, shortening a long list."""
    quoted = [repr(name) for name in dict.fromkeys(names)]
    rest = len(quoted) - _MOST_LISTED
    return ", ".join(quoted[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def unknown(what: str, given: object, choices: Iterable[str]) -> str:
    """Return a message that `given` is not a valid `what`. It lists the most similar valid choices first."""
    valid = list(dict.fromkeys(choices))
    text = str(given).strip().lower()
    by_lower_case = {choice.lower(): choice for choice in valid}
    near = [by_lower_case[match] for match in difflib.get_close_matches(text, by_lower_case, n=3)]
    near += [choice for choice in valid if text and text in choice.lower() and choice not in near][:3]
    message = f"unknown {what} {given!r}."
    if near:
        message += f" Did you mean {' or '.join(map(repr, near[:3]))}?"
    return message + (f" Valid: {listing(near + valid)}." if valid else " There are none.")


@contextmanager
def located(where: str, *keys: object) -> Iterator[None]:
    """Put `where` in front of the message of any `ShiftError` raised inside, and `keys` in front of its keys."""
    try:
        yield
    except ShiftError as error:
        error.args = (f"{where}: {error}" if where else str(error),)
        error.keys = (*keys, *error.keys)
        raise


@contextmanager
def silenced() -> Iterator[None]:
    """Suppress simshift's warnings. Use this to rebuild something whose warnings were already shown."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShiftWarning)
        yield


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ShiftError(f"this needs {module}, which is not installed. {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    """Say how to install one of the package's extras."""
    return f'Install the extra {extra!r}; in a clone of simshift: pip install ".[{extra}]"'


def warn(warning: ShiftWarning) -> None:
    """Issue a warning, attributed to the nearest caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "simshift":
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
