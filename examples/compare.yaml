envs: MiniGrid-MultiRoom-N7-S4-v0
seeds: 3
frames: 150k
baseline: ppo
base: {algo: ppo}
methods:
  new-view: {bonus: "new_view.py:NewView", bonus.beta: 0.03}
  noveld: {bonus: noveld}
  ppo: {}
