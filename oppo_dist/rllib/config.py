"""What the two RLlib configs share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.from_config import NotProvided

from oppo_dist.api.config import Config
from oppo_dist.errors import InputError
from oppo_dist.rllib import support
from oppo_dist.rllib.draft import Dialect
from oppo_dist.rllib.named_files import SavedFiles
from oppo_dist.rllib.translation import AUTO, translate

# RLlib's defaults for these are not the engine's, which depend on the environment and the preset.
_ON_AUTO = (
    *("lr", "gamma", "grad_clip", "train_batch_size", "_train_batch_size_per_learner"),
    *("rollout_fragment_length", "num_envs_per_env_runner", "bonus", "beta", "preset"),
)
_NOT_SETTINGS = ("algo_class", "class", "_is_frozen", "__stdout_file__", "__stderr_file__")


class EngineConfig(AlgorithmConfig):
    """Settings are flat attributes, so that each can be a search space. One left on "auto" has the engine's default."""

    dialect: ClassVar[Dialect]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.__dict__.update(dict.fromkeys([*_ON_AUTO, *self.dialect.names], AUTO), **self.dialect.fixed)
        self.settings: dict[str, Any] = {}
        self._saved_files: SavedFiles = {}

    def training(
        self,
        *,
        bonus: Any = NotProvided,
        beta: Any = NotProvided,
        preset: Any = NotProvided,
        settings: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """`beta` weighs the bonus, `settings` adds any keys of `oppo_dist.Config`, and `kwargs` are RLlib's names."""
        for name, value in ({"bonus": bonus, "beta": beta, "preset": preset} | kwargs).items():
            if not hasattr(self, name) or callable(getattr(type(self), name, None)):
                raise InputError(support.unknown(name, self._honoured()))
            if value is not NotProvided:
                setattr(self, name, value)
        self.settings = self.settings | dict(settings or {})
        return self

    def validate(self) -> None:
        """Refuse every setting that the engine cannot honour."""
        self.engine_config(Path.cwd())

    def engine_config(self, home: Path, *, seed: int = 0, in_trial: bool = False) -> Config:
        """Paths are relative to `home`, and `seed` stands in where none was chosen."""
        chosen = self.chosen()
        support.check(chosen, vars(self._pristine()), self._honoured())
        return translate({"seed": seed} | chosen, self.dialect, home, in_trial)

    def chosen(self) -> dict[str, Any]:
        """What the user set, in a subclass or not. An attribute that a subclass adds is its own affair."""
        pristine = self._pristine()
        added = vars(type(self)()).keys() - vars(pristine).keys()
        return {name: value for name, value in _differences(self, pristine).items() if name not in added}

    def get_state(self) -> dict[str, Any]:
        """Only what differs from a new config, so that a checkpoint outlives RLlib's defaults.

        RLlib's own version would also drop every setting whose value is -1, its mark for a deprecated one.
        """
        return {"class": type(self)} | _differences(self, type(self)())

    def _pristine(self) -> AlgorithmConfig:
        return next(cls for cls in type(self).__mro__ if "dialect" in vars(cls))()

    def _honoured(self) -> list[str]:
        return [*_ON_AUTO, *self.dialect.names, *support.HONOURED]


def _differences(config: AlgorithmConfig, other: AlgorithmConfig) -> dict[str, Any]:
    defaults = _comparable(other)
    return {
        name: value
        for name, value in _comparable(config).items()
        if name not in _NOT_SETTINGS and not (name in defaults and support.same(value, defaults[name]))
    }


def _comparable(config: AlgorithmConfig) -> dict[str, Any]:
    """Tune turns a config into a dict and back, which leaves each policy as its state."""
    policies: Any = config.policies
    if isinstance(policies, dict):
        policies = {name: each.get_state() if hasattr(each, "get_state") else each for name, each in policies.items()}
    return vars(config) | {"policies": policies}
