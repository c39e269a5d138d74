"""`oppo-dist list`: the learners, bonuses, networks, environments, presets and settings, as each describes itself."""
