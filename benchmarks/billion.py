"""What each stage of the two 1B-frame presets would take in all, from its cost on this machine. Run nothing beside it.

usage: billion.py
"""

from oppo_dist import Config
from oppo_dist.bench.stage_costs import bonus_cost, recorded_segment, stage_costs
from oppo_dist.bench.workloads import LEARN_AT_ONCE

PRESETS = {"oppo-1b": {}, "rainbow-1b": LEARN_AT_ONCE}

for preset, learning_at_once in PRESETS.items():
    config = Config(preset=preset, runtime="inline", **learning_at_once)
    experiment, costs = config.resolved.experiment, stage_costs(config)
    steps = config["frames"] / config.resolved.envs.info.frames_per_step
    stages = {
        "acting, one core": costs.emulation + costs.inference + costs.scoring,
        "transport, one core": costs.transport,
        "online bonus": bonus_cost(config, recorded_segment(config)[0]) if experiment.bonus.online else 0,
        "learner": costs.sampling + costs.update,
    }
    print(f"{preset}: {steps:,.0f} steps, at most {experiment.num_groups} actors")
    for stage, milliseconds in stages.items():
        if milliseconds:
            print(f"  {stage:<20} {milliseconds:8.3f} ms a step, {milliseconds * steps / 3.6e6:8,.1f} hours")
