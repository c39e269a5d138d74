"""The `e3b_rnd` bonus: the product of an episodic and a lifelong novelty."""

from torch import Tensor

from oppo_actors.bonuses.base import EpisodicBonus
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality
from oppo_actors.bonuses.e3b import E3B, Features, Ridge
from oppo_actors.bonuses.memories import Memory
from oppo_actors.bonuses.noveld import Alpha, rnd_rise
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.rnd import RND
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.rollout.transitions import Transitions

SPEC = BonusSpec(defaults=by_modality(), unused_settings=lambda _: WHOLE_TRANSITIONS)


class E3BxRND(EpisodicBonus):
    """E3B times RND (Henaff et al. 2023).

    E3B pays for states that are new in this episode, and RND for states that are new in the whole run. The novelty is
    E3B's times max(e(s′) − α e(s), 0), where e is the root of RND's error. The default α = 0 leaves just e(s′), and
    α = 0.1 gives the paper's E3B × NovelD.
    """

    def __init__(self, env: EnvInfo, alpha: Alpha = 0.0, features: Features = 128, ridge: Ridge = 0.1) -> None:
        super().__init__(env)
        self._alpha = alpha
        self.e3b = E3B(env, features, ridge)
        self.rnd = RND(env)

    def initial_memory(self) -> Memory:
        return self.e3b.initial_memory()

    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        episodic, memory = self.e3b.step(memory, batch)
        lifelong = batch.precomputed(self._rise)
        self.log("episodic", episodic)
        self.log("lifelong", lifelong)
        return episodic * lifelong, memory

    def _rise(self, batch: Transitions) -> Tensor:
        return rnd_rise(self.rnd, batch, self._alpha)
