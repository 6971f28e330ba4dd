# Cavvy against Stable-Baselines3, seed for seed, with the Zoo's presets at their full budgets.
# Run it with: cavvy run benchmarks/sb3.yaml
# It takes hours. Stop it at any time, and the same command goes on from there.
name: sb3
resources: {cpus: 1}
stages:
  dqn:
    job: train
    agent: dqn
    seeds: 8
    matrix:
      env: [CartPole-v1, MountainCar-v0]
      variant: &libraries
        cavvy: {preset: zoo}
        sb3: {job: zoo}
  ppo:
    job: train
    agent: ppo
    seeds: 8
    matrix:
      env:
        CartPole-v1:
        Pendulum-v1:
        MountainCar-v0:
        Acrobot-v1:
        LunarLander-v3: {seeds: 4}
        Hopper-v4: {seeds: 4, steps: 300_000}
      variant: *libraries
  a2c: {job: train, agent: a2c, env: CartPole-v1, seeds: 8, matrix: {variant: *libraries}}
  td3: {job: train, agent: td3, env: Pendulum-v1, seeds: 8, matrix: {variant: *libraries}}
  sac: {job: train, agent: sac, env: Pendulum-v1, seeds: 8, matrix: {variant: *libraries}}
