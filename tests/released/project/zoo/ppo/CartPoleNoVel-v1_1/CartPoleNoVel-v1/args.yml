algo: ppo
env: CartPoleNoVel-v1
seed: 0
