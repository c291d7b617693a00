"""Two hand-coded policies for `Delivery`. A saved model's path works wherever these do."""

import numpy as np

EAST, WEST, NORTH, SOUTH = range(4)


def longest_way_first(position: np.ndarray) -> int:
    east, north = position
    if abs(east) > abs(north):
        return WEST if east > 0 else EAST
    return SOUTH if north > 0 else NORTH


def east_west_first(position: np.ndarray) -> int:
    east, north = position
    if abs(east) > 0.5:
        return WEST if east > 0 else EAST
    return SOUTH if north > 0 else NORTH
