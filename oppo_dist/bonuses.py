"""The built-in bonuses, such as `RND`, for a bonus of your own to hold. `docs/bonuses/index.md` describes them.

Each class is imported when it is first asked for, since that loads torch.
"""

from typing import Any

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES

_NAMES = {class_name: name for name, class_name in BUILT_IN_BONUSES.items()}
__all__ = sorted(_NAMES)


def __getattr__(class_name: str) -> Any:
    if class_name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no bonus {class_name!r}; it has {', '.join(__all__)}")
    from oppo_actors.bonuses.building import bonus_class

    return bonus_class(_NAMES[class_name])


def __dir__() -> list[str]:
    return __all__
