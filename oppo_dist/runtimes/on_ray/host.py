"""The Ray actor that holds any worker."""

from collections.abc import Callable
from typing import Any


class Host:
    """Once building or a call has failed, the worker's state is unknown, so every later call fails the same way."""

    def __init__(self) -> None:
        self._worker: Any = None
        self._failure: Exception | None = None

    def build(self, cls: Callable[..., Any], *args: Any) -> None:
        self._worker = self.call(lambda _: cls(*args))

    def call(self, method: Callable[..., Any], *args: Any) -> Any:
        if self._failure is not None:
            raise self._failure
        try:
            return method(self._worker, *args)
        except Exception as error:
            self._failure = error
            raise
