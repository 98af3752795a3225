"""Turning a plugin's exceptions and wrong results into one line that names the plugin."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

from ctingest._base.console import logger
from ctingest._base.errors import (
    Error,
    FatalError,
    StdoutClosed,
    describe,
    expected_error,
    flatten_group,
    rephrase,
)
from ctingest.disk import remedy_for

T = TypeVar("T")


@dataclass(frozen=True)
class Guard:
    """Guards calls into one plugin. With none it does nothing, so our bugs keep tracebacks."""

    plugin: str | None = None

    @contextmanager
    def calling(self, what: str, *, name_errors: bool = True) -> Iterator[None]:
        """`what` is a hook or a method. Without `name_errors`, an `Error` passes unchanged."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and isinstance(error.code, int | None):
                raise  # a plugin's command may choose its exit code
            if self.plugin is None or (expected_error(error) and not name_errors):
                raise
            raise self.wrap_error(error, f"plugin {self.plugin} failed in {what}") from error

    def wrap_error(self, caught: BaseException, failure: str) -> Error:
        """The `Error` to raise for any exception. `failure` begins its message if it is none."""
        expected = expected_error(caught)
        if expected and (expected.plugin or isinstance(expected, StdoutClosed)):
            return expected
        if expected:
            error = rephrase(expected, after=f" (plugin {self.plugin})")
        else:
            logger.debug("%s:", failure, exc_info=caught)
            first = next(each for each in flatten_group(caught) if not isinstance(each, Error))
            remedy = remedy_for(
                first, "fix that and run the command again (-v shows the traceback)"
            )
            error = FatalError(f"{failure}: {describe(first)}", remedy=remedy)
        error.plugin = self.plugin
        return error

    def wrong_result(self, what: str, value: object, expected: str) -> Error:
        whose = f"plugin {self.plugin}" if self.plugin else "a plugin"
        found = "None" if value is None else f"an object of type {type(value).__name__}"
        error = FatalError(f"{what} of {whose} gave {found}", remedy=f"make it give {expected}")
        error.plugin = self.plugin
        return error

    def expect(self, value: object, kind: type[T], what: str) -> T:
        if not isinstance(value, kind):
            raise self.wrong_result(what, value, f"an object of type {kind.__name__}")
        return value

    def proxy(self, target: T) -> T:
        """The object, with all its blocking methods guarded."""
        return target if self.plugin is None else cast(T, _Proxy(self, target))


@dataclass(frozen=True)
class _Proxy:
    _guard: Guard
    _target: object

    def __getattr__(self, name: str) -> Any:
        with self._guard.calling(name):
            member = getattr(self._target, name)
        if not callable(member):
            return member

        @wraps(member)
        def guarded(*arguments: object, **options: object) -> object:
            with self._guard.calling(f"{name}()"):
                return member(*arguments, **options)

        return guarded
