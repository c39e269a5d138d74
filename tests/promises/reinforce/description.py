from oppo_actors.fields import NonNegative, Settings
from oppo_learners.algorithm import Algorithm
from oppo_learners.settings import Experiment


class ReinforceSettings(Settings):
    entropy: NonNegative = 0.01


class ReinforceExperiment(Experiment):
    reinforce: ReinforceSettings = ReinforceSettings()


class Reinforce(Algorithm):
    name, title, experiment_type = "reinforce", "REINFORCE", ReinforceExperiment
    uses = "reinforce.", "bonus.beta", "bonus.root"

    def defaults(self, envs, given):
        return {"network": "nature" if envs.info.has_images else "mlp", "lr": 0.05}

    def batch_size(self, experiment):
        return experiment.steps_per_round

    def build_policy(self, experiment, env, bf16, source):
        from oppo_learners.reinforce.learner import LinearPolicy

        return LinearPolicy(env)

    def build_learner(self, parts):
        from oppo_learners.reinforce.learner import LinearPolicy, ReinforceLearner

        return ReinforceLearner(parts, LinearPolicy(parts.env).network)


DESCRIPTIONS = [Reinforce()]
