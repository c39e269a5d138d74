"""The workload `hopper` on Stable-Baselines3, with the same network, batches and normalisation.

It prints the median steps per second of ROUNDS rounds, after an untimed one, at the better of one and two threads.

usage: sb3_hopper.py ROUNDS
"""

import sys
import time
from statistics import median

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

STEPS_PER_ROUND = 2048


def rate_of_a_round(model):
    start = time.perf_counter()
    model.learn(STEPS_PER_ROUND, reset_num_timesteps=False)
    return STEPS_PER_ROUND / (time.perf_counter() - start)


def main(rounds):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Hopper-v4", disable_env_checker=True)]))
    # Its default MlpPolicy has two tanh layers of 64 each for the policy and the value.
    model = PPO(
        "MlpPolicy", env, n_steps=STEPS_PER_ROUND, n_epochs=10, batch_size=64, clip_range_vf=0.2, seed=0, device="cpu"
    )
    model.learn(STEPS_PER_ROUND)
    rates = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        rates.append(median(rate_of_a_round(model) for _ in range(rounds)))
    print(max(rates))
    env.close()


if __name__ == "__main__":
    main(int(sys.argv[1]))
