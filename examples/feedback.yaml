# Swing a pendulum up from comparisons alone, then train a fresh agent on the reward that they teach.
# Run it with: cavvy run examples/feedback.yaml
# To answer yourself, add --set ask.teacher=people --set ask.seeds=1. The experiment then waits at
# each round: compare the clips in `cavvy dashboard`, and run the same command again.
name: feedback
stages:
  ask:
    job: feedback_loop
    agent: ppo
    env: Pendulum-v1
    teacher: scripted
    queries: 200
    segment: 25
    steps: 100_000
    seeds: 2
    settings: &ppo
      {n_envs: 4, n_steps: 1024, gamma: 0.9, learning_rate: 1e-3, use_sde: true, sde_sample_freq: 4}
  reward:
    job: feedback_fit
    datasets: stage:ask
  again:
    job: train
    agent: ppo
    env: Pendulum-v1
    reward_from: stage:reward
    steps: 100_000
    seeds: 2
    settings: *ppo
