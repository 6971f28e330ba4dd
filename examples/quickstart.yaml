# PPO learns CartPole on eight seeds at once, with the RL Zoo's settings.
# Run it with: cavvy run examples/quickstart.yaml
name: quickstart
env: CartPole-v1
stages:
  learn:
    job: train
    agent: ppo
    steps: 100_000
    seeds: 8
    settings:
      n_envs: 8
      n_steps: 32
      batch_size: 256
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      ent_coef: 0
      learning_rate: lin_0.001
      clip_range: lin_0.2
  score:
    job: evaluate
    policy: stage:learn/best
    episodes: 100
