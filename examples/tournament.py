"""Which player is strongest at tic-tac-toe? It needs the `pettingzoo` extra."""

import numpy as np

import farm

CENTRE_THEN_CORNERS = (4, 0, 2, 6, 8, 1, 3, 5, 7)


def first_free(observation: dict) -> int:
    return int(np.argmax(observation["action_mask"]))


def centre_first(observation: dict) -> int:
    return next(square for square in CENTRE_THEN_CORNERS if observation["action_mask"][square])


players = [first_free, centre_first, "random"]
result = farm.tournament(players, "classic/tictactoe_v3", episodes=50, openings=4)
for player in result.ratings:
    print(f"{player.policy}: {player.rating:.0f} Elo points")
print("The strongest is", result.ratings[0].policy)
