"""RL Baselines3 Zoo and Stable-Baselines3: presets, trained models, logs and the trainer."""
