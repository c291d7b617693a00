algo: ppo
env: Yard-v0
env_kwargs:
  forces: true
gym_packages:
- yards
seed: 0
