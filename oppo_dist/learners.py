"""The built-in learners, such as `OPPO`, for a learner of your own to derive from. See `docs/guides/own-learner.md`.

Each class is imported when it is first asked for, since that loads torch.
"""

from typing import Any

from oppo_learners.registry import built_in_algorithms

_BY_CLASS_NAME = {
    algorithm.class_path.rpartition(":")[2]: algorithm
    for algorithm in built_in_algorithms().values()
    if not algorithm.is_search
}
__all__ = sorted(_BY_CLASS_NAME)


def __getattr__(class_name: str) -> Any:
    if class_name not in _BY_CLASS_NAME:
        raise AttributeError(f"module {__name__!r} has no learner {class_name!r}; it has {', '.join(__all__)}")
    return _BY_CLASS_NAME[class_name].learner_class()


def __dir__() -> list[str]:
    return __all__
