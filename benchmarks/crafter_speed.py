"""Steps of random play in a second on one core: Crafter as its package ships it, and as the product plays it.

python benchmarks/crafter_speed.py
"""

import time

import crafter
import numpy as np

from oppo_actors.envs.crafter import Crafter

STEPS = 3000


def steps_per_second(reset, step):
    reset()  # The first one compiles Crafter's noise function.
    start = time.process_time()
    for action in np.random.default_rng(0).integers(17, size=STEPS):
        if step(action):
            reset()
    return STEPS / (time.process_time() - start)


if __name__ == "__main__":
    shipped = crafter.Env(seed=0)
    ours = Crafter()
    ours.reset(seed=0)
    print(f"as shipped  {steps_per_second(shipped.reset, lambda action: shipped.step(action)[2]):6,.0f}")
    print(f"oppo-dist   {steps_per_second(ours.reset, lambda action: any(ours.step(action)[2:4])):6,.0f}")
