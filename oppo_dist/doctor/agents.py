"""The agents that the doctor trains for a moment: a set that covers the product, or one that resembles a given run."""

from contextlib import suppress
from typing import NamedTuple

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.building import bonus_class
from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.config.resolve import Resolved
from oppo_learners.encoders.registry import NETWORKS
from oppo_learners.registry import algorithms

ENVS = {"images": "MsPacman", "grids": "MiniGrid-Empty-Random-5x5-v0", "vectors": "bandit_tile"}
"""The environment on which agents are tried, for each kind of observation."""
CONTINUOUS_ENV = "Pendulum-v1"
"""The one with real-valued actions. Its observations are vectors."""
SWITCHES = ("ppo.popart", "rainbow.noisy", "normalize_observations")
"""The settings that make a learner run other operations when they are on, and so are worth a check of their own."""


class TrialAgent(NamedTuple):
    """A learner with a bonus, on one kind of observation. Its `str` is the name of its check."""

    algo: str
    bonus: str = "none"
    as_online: bool = False  # Whether a learned bonus is run as an online one.
    modality: str = "images"
    choices: tuple[tuple[str, str], ...] = ()  # Keys such as `network`, with values that are not the default.
    switches: tuple[str, ...] = ()  # Those of `SWITCHES` that are turned on.
    is_continuous: bool = False  # Whether it plays `CONTINUOUS_ENV`.

    @property
    def is_search(self) -> bool:
        return algorithms()[self.algo].is_search

    @property
    def settings(self) -> Flat:
        env = CONTINUOUS_ENV if self.is_continuous else ENVS[self.modality]
        settings: Flat = {"algo": self.algo, "bonus": self.bonus, "env": env}
        settings |= dict(self.choices) | dict.fromkeys(self.switches, True)
        if self.as_online:
            settings["bonus.online"] = True
        return settings

    def __str__(self) -> str:
        """Return a short name, such as `rainbow+online-rnd` or `ppo,vectors,normalize`."""
        bonus = f"online-{self.bonus}" if self.as_online else self.bonus
        words = [self.algo if self.bonus == "none" else f"{self.algo}+{bonus}"]
        if self.modality != "images":
            words.append("continuous" if self.is_continuous else self.modality)
        words += [value for _, value in self.choices]
        for key in self.switches:
            name = key.rpartition(".")[2]
            words.append(name.partition("_")[0])
        return ",".join(words)


_CHOSEN_AGENTS = (
    TrialAgent("ppo"),
    TrialAgent("ppo", choices=(("network", "impala"), ("rnn", "lstm"))),
    TrialAgent("ppo", choices=(("network", "nature"), ("rnn", "gru"))),
    TrialAgent("ppo", modality="vectors", switches=("normalize_observations",)),
    TrialAgent("ppo", "icm"),
    TrialAgent("ppo", "cts"),
    TrialAgent("oppo", "rnd"),
    TrialAgent("oppo", "rnd", switches=("ppo.popart",)),
    TrialAgent("oppo", "count"),
    TrialAgent("oppo", "noveld", modality="grids"),
    TrialAgent("oppo", "icm", modality="vectors", is_continuous=True),
    TrialAgent("rainbow"),
    TrialAgent("rainbow", choices=(("network", "impala"),), switches=("rainbow.noisy",)),
    TrialAgent("rainbow", modality="grids"),
    TrialAgent("rainbow", modality="vectors"),
    TrialAgent("rainbow", "rnd", as_online=True),
    TrialAgent("rainbow", "icm", as_online=True),
    TrialAgent("rainbow", "pixelcnn"),
)


def all_agents() -> tuple[TrialAgent, ...]:
    """Return agents that cover every learner, network and switch, and every bonus in each way that it can learn."""
    agents = list(_CHOSEN_AGENTS)
    covered_learners = {agent.algo for agent in agents}
    agents += [_default_agent(name) for name in algorithms() if name not in covered_learners]
    covered_bonuses = {agent.bonus for agent in agents if agent.modality == "images"}
    agents += [TrialAgent("ppo", name) for name in BUILT_IN_BONUSES if name not in covered_bonuses]
    return tuple(agents)


def agent_like(config: Resolved) -> TrialAgent:
    """Return the agent to try for a run. Built-in parts stand in for a user's, which may not suit `ENVS`."""
    experiment = config.experiment
    bonus, as_online = _bonus_like(config)
    algo = _learner_like(config)
    if config.algorithm.is_search:
        return TrialAgent(algo, modality=config.envs.info.modality)
    defaults = algorithms()[algo].defaults(config.envs, {}) | {"rnn": "none", "precision": "auto"}
    values = {"network": experiment.network} if experiment.network in NETWORKS else {}
    values |= {"rnn": config.settings.get("rnn", "none"), "precision": config.placement.precision}
    choices = tuple((key, value) for key, value in values.items() if value != defaults.get(key))
    switches = tuple(key for key in SWITCHES if config.settings.get(key))
    env = config.envs.info
    is_continuous = env.modality == "vectors" and not env.actions.choices
    return TrialAgent(algo, bonus, as_online, env.modality, choices, switches, is_continuous)


def _learner_like(config: Resolved) -> str:
    """Return the built-in learner that the run's is or derives from, or else one that trains in the same way."""
    algorithm = config.algorithm
    if algorithm.family in algorithms():
        return algorithm.family
    has_replay = algorithm.replay_size(config.experiment, config.envs.info).capacity > 0
    suits_rainbow = config.settings.get("rnn", "none") == "none" and bool(config.envs.info.actions.choices)
    return "rainbow" if has_replay and suits_rainbow else "ppo"


def _bonus_like(config: Resolved) -> tuple[str, bool]:
    """Return the built-in bonus to try for a run, and whether it is a learned one that runs online."""
    bonus = config.experiment.bonus
    if not bonus.is_on:
        return "none", False
    if config.bonus_source is not None:
        return "count", False
    cls = bonus_class(bonus.name, None)
    if cls.needs_images and config.envs.info.modality != "images":  # It has small pictures, and MiniGrid has none.
        return "count", False
    return bonus.name, bonus.online and issubclass(cls, LearnedBonus)


def _default_agent(algo: str) -> TrialAgent:
    """Return a learner with its default bonus, on the first kind of observation that it takes."""
    for modality, env in ENVS.items():
        with suppress(Exception):  # The learner may refuse these observations in any way.
            return TrialAgent(algo, Config(algo=algo, env=env)["bonus.name"], modality=modality)
    return TrialAgent(algo)  # Its own check will fail, and show the cause.
