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

  # Every policy plays the same 100 episodes, which neither library has seen.
  dqn-last: {job: evaluate, policy: stage:dqn, episodes: 100}
  ppo-last: {job: evaluate, policy: stage:ppo, episodes: 100}
  a2c-last: {job: evaluate, policy: stage:a2c, episodes: 100}
  td3-last: {job: evaluate, policy: stage:td3, episodes: 100}
  sac-last: {job: evaluate, policy: stage:sac, episodes: 100}
  dqn-best: {job: evaluate, policy: stage:dqn@best, episodes: 100}

  # One comparison for each task.
  dqn-on-cartpole:
    job: compare
    runs: [stage:dqn-last-CartPole-v1-cavvy, stage:dqn-last-CartPole-v1-sb3]
  dqn-on-mountaincar:
    job: compare
    runs: [stage:dqn-last-MountainCar-v0-cavvy, stage:dqn-last-MountainCar-v0-sb3]
  ppo-on-cartpole:
    job: compare
    runs: [stage:ppo-last-CartPole-v1-cavvy, stage:ppo-last-CartPole-v1-sb3]
  ppo-on-pendulum:
    job: compare
    runs: [stage:ppo-last-Pendulum-v1-cavvy, stage:ppo-last-Pendulum-v1-sb3]
  ppo-on-mountaincar:
    job: compare
    runs: [stage:ppo-last-MountainCar-v0-cavvy, stage:ppo-last-MountainCar-v0-sb3]
  ppo-on-acrobot:
    job: compare
    runs: [stage:ppo-last-Acrobot-v1-cavvy, stage:ppo-last-Acrobot-v1-sb3]
  ppo-on-lunarlander:
    job: compare
    runs: [stage:ppo-last-LunarLander-v3-cavvy, stage:ppo-last-LunarLander-v3-sb3]
  ppo-on-hopper:
    job: compare
    runs: [stage:ppo-last-Hopper-v4-cavvy, stage:ppo-last-Hopper-v4-sb3]
  a2c-on-cartpole: {job: compare, runs: stage:a2c-last}
  td3-on-pendulum: {job: compare, runs: stage:td3-last}
  sac-on-pendulum: {job: compare, runs: stage:sac-last}
  dqn-curves:
    job: compare
    runs: stage:dqn
    labels: {dqn/cavvy: Cavvy, zoo-dqn/sb3 (zoo): Stable-Baselines3}
    to: curves:sb3/dqn.png
