# PPO against A2C on two environments, with and without an entropy bonus, all on the same seeds.
# Run it with: cavvy run examples/comparison.yaml
name: comparison
stages:
  grid:
    job: train
    steps: 30_000
    seeds: 5
    settings: {n_envs: 8}
    matrix:
      agent:
        ppo: {n_steps: 128, batch_size: 256}
        a2c:
      env: [CartPole-v1, Acrobot-v1]
      variant:
        plain:
        entropy: {ent_coef: 0.05}
  report:
    job: compare
    runs: stage:grid
    references:
      CartPole-v1: [0, 500]
      Acrobot-v1: [-500, -80]
    to:
      - csv:comparison/results.csv
      - latex:comparison/results.tex
      - curves:comparison/curves.pdf
      - intervals:comparison/intervals.pdf
      - profiles:comparison/profiles.pdf
