"""The `noveld` bonus, which pays for crossing from familiar states to novel ones."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import EpisodicBonus
from oppo_actors.bonuses.cells import BinWidth, Levels, Side, unused_cell_settings
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality, with_cells
from oppo_actors.bonuses.episodic_count import EpisodicCount
from oppo_actors.bonuses.memories import Memory
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.rnd import RND
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Share
from oppo_actors.rollout.transitions import Transitions

Alpha = Annotated[Share, Field(description="The weight of the state before.")]
SPEC = BonusSpec(
    defaults=with_cells(by_modality()), unused_settings=lambda env: unused_cell_settings(env) | WHOLE_TRANSITIONS
)


def novelty_rise(before: Tensor, after: Tensor, alpha: float) -> Tensor:
    """Return max(e(s′) − α e(s), 0), where e is the root of RND's error, before and after a step."""
    return (after - alpha * before).clamp(min=0)


def rnd_rise(rnd: RND, batch: Transitions, alpha: float) -> Tensor:
    """Return each transition's `novelty_rise`. With α = 0, the state before the step is not scored at all."""
    after = rnd.novelty(batch.scoring("next_state")).sqrt()
    if not alpha:
        return after
    before = rnd.novelty(batch.scoring("state")).sqrt()
    return novelty_rise(before, after, alpha)


class NovelD(EpisodicBonus):
    """NovelD (Zhang et al. 2021).

    The novelty is max(e(s′) − α e(s), 0), where e is the root of RND's error. It is largest at the border of what has
    been explored. It is paid only on the episode's first visit to the cell of s′, so that stepping back and forth
    across that border earns nothing.
    """

    def __init__(
        self, env: EnvInfo, alpha: Alpha = 0.5, side: Side = 11, levels: Levels = 8, bin_width: BinWidth = None
    ) -> None:
        super().__init__(env)
        self._alpha = alpha
        self.rnd = RND(env)
        self.counts = EpisodicCount(env, side, levels, bin_width)

    def initial_memory(self) -> Memory:
        return self.counts.initial_memory()

    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        inverse_visits, memory = self.counts.step(memory, batch)
        is_first = inverse_visits == 1
        self.log("first_visits", is_first)
        return batch.precomputed(self._rise) * is_first, memory

    def _rise(self, batch: Transitions) -> Tensor:
        return rnd_rise(self.rnd, batch, self._alpha)
