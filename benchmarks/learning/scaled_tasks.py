"""Small tasks whose rewards have any size and either sign. `reward_scales.py` trains on them."""

import gymnasium
from gymnasium.spaces import Discrete


class ScaledTask(gymnasium.Env):
    """The largest reward is `size`. A positive size gives prizes to win, and a negative one costs to avoid."""

    action_space = Discrete(2)
    payments = 1  # How many steps of an episode pay.
    smaller_share = 0.0  # The smaller of the two rewards, as a share of `size`.

    def __init__(self, size: float = 1.0):
        self.wrong_reward, self.right_reward = sorted((size, size * self.smaller_share))

    def pay(self, is_right: bool) -> float:
        return self.right_reward if is_right else self.wrong_reward

    def share_of_best(self, score: float) -> float:
        """Return where a score lies between the worst one, at 0, and the best one, at 1."""
        return (score / self.payments - self.wrong_reward) / (self.right_reward - self.wrong_reward)


class Doors(ScaledTask):
    """One step. It shows one of eight doors, and the right action is the door's parity. Both actions pay."""

    observation_space = Discrete(8)
    smaller_share = 0.2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = int(self.np_random.integers(8))
        return self.door, {}

    def step(self, action):
        return self.door, self.pay(action == self.door % 2), True, False, {}


class Lock(ScaledTask):
    """Sparse. Five right actions in a row open the lock, and a wrong one ends the episode. Only the last step pays."""

    observation_space = Discrete(5)
    code = 1, 0, 0, 1, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        is_right = action == self.code[self.position]
        if is_right and self.position < len(self.code) - 1:
            self.position += 1
            return self.position, 0.0, False, False, {}
        return self.position, self.pay(is_right), True, False, {}


class Track(ScaledTask):
    """Long and dense. Each of 200 steps shows a door, and pays by its parity. The episode is then truncated."""

    observation_space = Discrete(8)
    payments = 200

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.door = int(self.np_random.integers(8))
        return self.door, {}

    def step(self, action):
        reward = self.pay(action == self.door % 2)
        self.steps += 1
        self.door = int(self.np_random.integers(8))
        return self.door, reward, False, self.steps == self.payments, {}


def mean_score(run, steps: int = 2000) -> float:
    """Play the run's policy for whole episodes that take at least so many steps, and return their mean score."""
    env = run.make_env()
    policy = run.policy(seed=0)
    scores = []
    while steps > 0:
        observation, _ = env.reset(seed=len(scores))
        scores.append(0.0)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            scores[-1] += reward
            is_over = terminated or truncated
            steps -= 1
    return sum(scores) / len(scores)
