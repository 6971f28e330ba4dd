# Tune PPO, train an expert, record it, and learn from the recordings without the true reward.
# Run it with: cavvy run examples/apprentice.yaml
name: apprentice
env: CartPole-v1
stages:
  search:
    job: tune
    agent: ppo
    steps: 15_000
    trials: 8
    seeds: 2
    confirm: 2
    confirm_seeds: 2
    settings: {n_envs: 8, n_steps: 32, batch_size: 256}
  expert: {job: train, agent: ppo, preset: stage:search, steps: 60_000}
  demos: {job: collect, policy: stage:expert/best, episodes: 20}
  student:
    job: imitate
    method: apprenticeship
    demos: stage:demos
    settings: {iterations: 5, iteration_steps: 20_000}
  score: {job: evaluate, policy: stage:student, episodes: 100}
  mixture: {job: evaluate, policy: stage:student@mixture, episodes: 100}
