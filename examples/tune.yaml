envs: MiniGrid-MultiRoom-N7-S4-v0
seeds: [100]
frames: 100k
methods:
  new-view:
    algo: ppo
    bonus: new_view.py:NewView
    grid:
      bonus.beta: [0.003, 0.03, 0.3, 3]
