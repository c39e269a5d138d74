"""From the settings that a user gave to every setting of the run, or to one refusal."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath

from oppo_actors.envs.base import EnvInfo
from oppo_actors.envs.factory import EnvFactory, canonical_name
from oppo_actors.settings import AtariSettings, TileSettings
from oppo_dist.config.bonus_choice import BONUS_FILE, load_bonus
from oppo_dist.config.defaults import PROTOCOL_CAPS, BonusTraits, format_1_defaults, own_bonus_defaults, with_defaults
from oppo_dist.config.experiment import experiment_of
from oppo_dist.config.keys import FIELDS, Flat, nest, read_value, refusals
from oppo_dist.config.paths import anchored, map_text
from oppo_dist.config.placement import NOT_STORED, Placement
from oppo_dist.config.presets import check_suits, find_preset, inherited
from oppo_dist.config.redis_url import without_password
from oppo_dist.config.relevance import IgnoredSetting, ignored_settings
from oppo_dist.errors import InputError
from oppo_learners.settings import Experiment

__all__ = ["BONUS_FILE", "Resolved", "anchored", "resolve"]


@dataclass(frozen=True)
class Resolved:
    settings: Flat
    """Those that have an effect. `redis` is here without its password, which only `placement` holds."""
    experiment: Experiment
    placement: Placement = field(repr=False)
    frames: int
    envs: EnvFactory = field(compare=False)
    bonus_source: str | None
    bonus_origin: str = field(compare=False)
    """`bonus.name` as it was given: for a user's bonus, with the file's own path and not the run's copy."""
    former_defaults: Flat = field(compare=False)
    """The settings that were left to a default which has changed since format 1, with their values then."""

    @property
    def bonus_label(self) -> str:
        """What messages call the bonus: for a user's, `FILE.py:Class` with the file's own name."""
        return PurePath(self.bonus_origin).name

    def as_in_format_1(self) -> "Resolved":
        """What the same input meant to the release that stored format 1. A run that began then goes on in this way."""
        settings = self.settings | self.former_defaults
        return replace(self, settings=settings, experiment=experiment_of(settings), envs=self.envs.unnumbered())

    def portable(self, settings: Flat) -> Flat:
        """`settings` in a form that gives this experiment from any folder, and that is safe to show."""
        kept = {key: value for key, value in settings.items() if key not in NOT_STORED}
        return kept | {"bonus.name": self.bonus_origin}


def resolve(user: Flat) -> Resolved:
    name, user = user.get("preset"), _read(user)
    preset = None if name is None else find_preset(str(name))
    given = (inherited(preset, user) if preset else {}) | user
    given.setdefault("algo", "oppo")
    origin = given.setdefault("bonus.name", "rnd" if given["algo"] == "oppo" else "none")
    envs = _environment(given)
    if preset:
        check_suits(preset, given["env"], envs.info.kind)
    pair = given["algo"], given["bonus.name"]
    former_defaults = {key: value for key, value in format_1_defaults(*pair).items() if key not in given}
    traits, source = load_bonus(given, envs.info, own_bonus_defaults(*pair))

    values = with_defaults(given, envs.info, traits)
    ignored = ignored_settings(values, envs.info, traits)
    for key in user:
        if key in ignored:
            raise IgnoredSetting(f"{key} would be ignored, because {ignored[key]}", key)
    values = {key: value for key, value in values.items() if key not in ignored}
    _check_pairing(values, envs.info, traits)
    experiment = experiment_of(values)
    _check_horizon(experiment, values["frames"], envs.info)
    _check_minibatches(experiment)

    values["keep_at"] = sorted(set(values["keep_at"]))
    with refusals():
        placement = Placement(**{key: value for key, value in values.items() if key in Placement.model_fields})
    if values["redis"] is not None:
        values["redis"] = without_password(values["redis"])
    return Resolved(values, experiment, placement, values["frames"], envs, source, origin, former_defaults)


def _read(user: Flat) -> Flat:
    """Each value by its type. A bonus's own settings wait until its class is known."""
    user = {key: value for key, value in user.items() if key != "preset"}
    if "tile.map" in user:
        user["tile.map"] = map_text(user["tile.map"])
    if isinstance(cls := user.get("bonus.name"), type):
        raise InputError(f"a bonus is given by its file, which is stored with the run: bonus='FILE.py:{cls.__name__}'")
    user |= {key: read_value(key, value) for key, value in user.items() if key in FIELDS or key[:6] != "bonus."}
    if "bonus.name" in user and ":" not in user["bonus.name"]:
        user["bonus.name"] = user["bonus.name"].lower()
    return user


def _environment(given: Flat) -> EnvFactory:
    if "env" not in given:
        raise InputError("no environment is given; add --env, such as --env MontezumaRevenge or --env bandit_tile")
    sections = nest(given)
    with refusals("atari.max_frames"):  # The only setting of each section whose check goes beyond its type.
        atari = AtariSettings(**sections.get("atari", {}))
    with refusals("tile.map"):
        tile = TileSettings(**sections.get("tile", {}))
    if "atari.max_frames" not in given:
        atari = atari.model_copy(update={"max_frames": PROTOCOL_CAPS[atari.protocol]})
    if "tile.map" in given:
        given["tile.map"] = tile.map
    with refusals():
        given["env"] = canonical_name(given["env"])
        return EnvFactory(given["env"], atari, tile)


def _check_pairing(values: Flat, env: EnvInfo, bonus: BonusTraits) -> None:
    algo, name, network = values["algo"], values["bonus.name"], values["network"]
    if algo == "oppo" and name == "none":
        raise InputError("OPPO needs a bonus as its uncertainty; choose one, such as rnd, or use algo ppo")
    if (network == "mlp") == env.has_images:
        fits = "mlp" if not env.has_images else "dopamine or nature" if algo == "rainbow" else "rnd, nature or dopamine"
        raise InputError(f"network {network} does not fit the observations of {values['env']}; use {fits}")
    if network == "mlp" and values["precision"] == "bf16":
        raise InputError("precision bf16 would be ignored, because network mlp always computes in fp32; use auto")
    if name in ("count", "cts") and values.get("bonus_device") == "cuda":
        raise InputError(f"bonus_device cuda would be ignored, because {name} always runs on the CPU; use auto")
    if name != "none" and not bonus.learned and not values["bonus.online"]:
        raise InputError(f"bonus.online cannot be off: {name} is one model for the whole run")
    if values.get("bonus.scaling") == "released" and not (
        name == "rnd" and values["bonus.online"] and algo == "rainbow"
    ):
        raise InputError("bonus.scaling released is only for Rainbow with an online rnd; the nearest is return")


def _check_horizon(experiment: Experiment, frames: int, env: EnvInfo) -> None:
    """The last round may end past the horizon, but must begin before it."""
    per_round = experiment.steps_per_round * env.frames_per_step
    if experiment.anneal_frames and (frames - 1) // per_round * per_round >= experiment.anneal_frames:
        raise InputError(
            f"frames ({frames:,}) is past anneal_frames ({experiment.anneal_frames:,}), "
            "where the learning rate reaches 0; lower the one, or raise the other in a new run"
        )


def _check_minibatches(experiment: Experiment) -> None:
    if experiment.ppo.normalize_advantages and experiment.steps_per_round == experiment.ppo.minibatches:
        raise InputError(
            "ppo.normalize_advantages makes the advantage of a minibatch of one step 0, so the policy would not learn; "
            "turn it off, lower ppo.minibatches or raise rollout_steps"
        )
