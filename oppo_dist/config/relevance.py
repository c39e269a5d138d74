"""Which settings a run would ignore. Given by the user they are refused, and they are never stored."""

from oppo_actors.envs.base import EnvInfo
from oppo_dist.config.defaults import BonusTraits
from oppo_dist.config.keys import Flat
from oppo_dist.config.placement import RAY_ONLY
from oppo_dist.errors import InputError


class IgnoredSetting(InputError):
    """The run would make no use of `key`, though another algorithm, bonus or environment might."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def ignored_settings(values: Flat, env: EnvInfo, bonus: BonusTraits) -> dict[str, str]:
    """Each key that has no effect, with the reason."""
    algo, name = values["algo"], values["bonus.name"]
    label = name.rpartition(":")[2]
    in_batches = bonus.learned and not values["bonus.online"]
    by_bonus, by_algo = f"the bonus is {label}", f"algo is {algo}"
    unused = "; use oppo.beta to weigh the bonus" if algo == "oppo" else ""
    # The keys, where one that ends in a dot is a whole section; when they count; why they do not.
    rules = [
        ("atari.", env.kind == "atari", f"{values['env']} is not an Atari game"),
        ("tile.", env.kind == "tile", "env is not bandit_tile"),
        ("tile.high_mean", "G" in values["tile.map"], "the map has no G"),
        ("tile.low_mean", "g" in values["tile.map"], "the map has no g"),
        ("ppo.", algo != "rainbow", by_algo),
        ("oppo.", algo == "oppo", by_algo),
        ("rainbow.", algo == "rainbow", by_algo),
        ("rainbow.noisy_sigma", values["rainbow.noisy"], "rainbow.noisy is off"),
        ("rainbow.epsilon rainbow.epsilon_decay_steps", not values["rainbow.noisy"], "rainbow.noisy is on"),
        ("mlp_width", values["network"] == "mlp", f"network is {values['network']}"),
        ("bonus. bonus_device", name != "none", "there is no bonus; choose one with --bonus"),
        ("bonus.sha256", ":" in name, by_bonus),
        ("bonus.beta bonus.root", algo != "oppo", by_algo + unused),
        ("bonus.clip_total", algo == "rainbow", by_algo),
        ("bonus.episodic", algo != "rainbow", by_algo),
        ("bonus.gamma", algo != "rainbow" or values["bonus.scaling"] == "return", "bonus.scaling is not return"),
        ("bonus.scored", name != "icm", "ICM scores whole transitions"),
        ("bonus.warmup_steps", bonus.observes, f"{label} keeps no input statistics"),
        ("bonus.lr", bonus.learned or "bonus.lr" in bonus.fields, by_bonus),
        ("bonus.epochs bonus.minibatches bonus.train_fraction", in_batches, "the bonus learns online"),
        ("bonus.side bonus.levels", name != "count" or env.has_images, "the observations are not images"),
        ("bonus.bin_width", name != "count" or env.dtype == "float32", "the observations are not real vectors"),
        ("bonus_device", values["bonus.online"], "the bonus is scored on the env actors"),
        (" ".join(RAY_ONLY), values["runtime"] == "ray", "runtime is inline, which is one process"),
    ]
    ignored: dict[str, str] = {}
    for patterns, counts, reason in rules:
        for pattern in () if counts else patterns.split():
            for key in values:
                if key == pattern or (pattern.endswith(".") and key.startswith(pattern) and key != "bonus.name"):
                    ignored.setdefault(key, reason)
    return ignored
