"""What each stage of the 1B-frame presets would take in all, from its cost on this machine. Run nothing beside it.

Everything is measured in fp32, which the actors use when the learner has a GPU. A stage's cost for one step is
multiplied by the preset's steps. The manual divides the acting among the most actors that the preset allows.

usage: billion.py
"""

from oppo_dist import Config
from oppo_dist.bench.stage_costs import bonus_cost, recorded_segment, stage_costs
from oppo_dist.bench.workloads import LEARN_AT_ONCE

PRESETS = {"oppo-1b": {}, "oppo-1b-wide": {}, "rainbow-1b": LEARN_AT_ONCE, "rainbow-1b-batched": LEARN_AT_ONCE}
NUM_ENVS = 32  # A step costs the same among more, and a wide round would take minutes.

for preset, learning_at_once in PRESETS.items():
    config = Config(preset=preset, runtime="inline", precision="fp32", **learning_at_once)
    experiment = config.resolved.experiment
    costs = stage_costs(config.replace(num_envs=NUM_ENVS))
    steps = config["frames"] / config.resolved.envs.info.frames_per_step
    stages = {
        "acting, one core": costs.emulation + costs.inference + costs.scoring,
        "online bonus": bonus_cost(config, recorded_segment(config)[0]) if experiment.bonus.online else 0,
        "learner": costs.sampling + costs.update,
    }
    print(f"{preset}: {steps:,.0f} steps, at most {experiment.num_groups} actors")
    for stage, milliseconds in stages.items():
        if milliseconds:
            print(f"  {stage:<20} {milliseconds:8.3f} ms a step, {milliseconds * steps / 3.6e6:8,.1f} hours")
