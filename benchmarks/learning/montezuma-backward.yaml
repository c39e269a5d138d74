# OPPO on sticky Montezuma's Revenge, with restarts along a search's best path. The settings were chosen on seed 100.
# Give it restart_from. Every episode restarts, so only `oppo-dist eval` scores the policy.
#
# Its branch has time to wait at a laser gate. It was chosen after seeing seed 0, and scored with atari.max_frames=9000:
#   --from runs/backward --frames 670k --set anneal_frames=3M --set lr=2.5e-4 --set restart_patience=100
#   --set ppo.entropy=0.02 --set ppo.clip=0.2 --set ppo.cloning_updates=0 --set ppo.imitation_updates=3
env: MontezumaRevenge
algo: oppo
bonus: ../../examples/patch_counts.py:PatchCounts
oppo.beta: 0.1
anneal_frames: 7M
runtime: inline
learner_threads: 1
network: nature
group_size: 32
rollout_steps: 64
gamma: 0.995
lr: 2e-4
adam_epsilon: 1e-5
max_grad_norm: 0.5
clip_rewards: false  # Each reward counts 5, by ppo.reward_clip, so that values stand out from their noise.
bootstrap_truncated: false
restart_share: 1
restart_window: 1000  # The whole path at once.
restart_patience: 25
ppo:
  {epochs: 2, minibatches: 8, shuffle: true, normalize_advantages: true, clip: 0.1, entropy: 0.005,
   reward_weight: 1, reward_clip: 5, self_imitation: true, imitation_updates: 8, imitation_batch_size: 128,
   imitation_capacity: 20k, cloning_updates: 1500}
