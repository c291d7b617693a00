algo: ppo
env: Yard-v0
env_kwargs:
  images: true
gym_packages:
- yards
seed: 0
