# yaml-language-server: $schema=cavvy.schema.json
#
# PPO learns to balance a pole on four seeds at once, and the best of them is scored.
# Run it with: cavvy run experiment.yaml
# Running it again redoes only the stages that you changed.
name: starter
env: CartPole-v1  # A Gymnasium id, or your own class as maze.py:Maze.
stages:
  learn:
    job: train
    agent: ppo  # `cavvy plugins` lists the agents, and `cavvy plugins ppo` these settings.
    steps: 30_000
    seeds: 4
    settings:
      n_envs: 8
      n_steps: 32
      batch_size: 256
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      learning_rate: lin_0.001  # Falls to zero over the run.
  score:
    job: evaluate
    policy: stage:learn/best
    episodes: 20
