"""Rows that all of a run's mails share, and that therefore cache what is computed from them."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from reports.rendering.rows import TemplateRow

_MAX_CACHED_RESULT_COUNT = 256  # a key may differ for each subscriber


class SharedRows(list[TemplateRow]):
    """The rows of a dataset without an owner, or a selection of them. The sandbox keeps them immutable."""

    __slots__ = ("_results", "identity")

    def __init__(self, rows: Iterable[TemplateRow]) -> None:
        super().__init__(rows)
        self._results: dict[Hashable, Any] = {}
        self.identity = object()  # for cache keys: a list is not hashable, and its `id` can be reused


def compute_once[Result](rows: Iterable[TemplateRow], key: Hashable, compute: Callable[[], Result]) -> Result:
    """Return `compute()`. For `SharedRows`, reuse the result of an earlier call with an equal `key`."""
    if type(rows) is not SharedRows:
        return compute()
    results = rows._results
    result: Result = results.pop(key) if key in results else compute()
    results[key] = result  # the most recently used key is last
    if len(results) > _MAX_CACHED_RESULT_COUNT:
        del results[next(iter(results))]
    return result
