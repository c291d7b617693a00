"""How good is a policy? This trains one briefly, and evaluates it on the compiled environment."""

from delivery import Delivery
from stable_baselines3 import PPO

import farm

model = PPO("MlpPolicy", Delivery(), n_steps=512, n_epochs=2, seed=0).learn(1024)
result = farm.evaluate(model, env=Delivery, episodes=100_000, engine="compiled")
print(result)
print("Compiled:", result.to_json()["compiled"])
