"""Detect that a kernel is being compiled, rather than loaded from the cache."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event


class _FirstCompileListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._pending_callbacks = [callback]

    def on_start(self, _: Any) -> None:
        """Call the callback if this is the first compilation."""
        while self._pending_callbacks:
            self._pending_callbacks.pop()()

    def on_end(self, _: Any) -> None:
        pass


def notify_on_first_compile(callback: Callable[[], None]) -> AbstractContextManager[Any]:
    """Return a context in which `callback` runs once, before the first compilation."""
    return event.install_listener("numba:compile", _FirstCompileListener(callback))
