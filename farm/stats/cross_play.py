"""What a table of every player against every other shows when one ranking cannot: Nash averages and cycles.

Nash averaging is from Balduzzi, Tuyls, Perolat and Graepel, "Re-evaluating evaluation" (2018).
"""

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import LinearConstraint, linprog, minimize
from scipy.sparse.csgraph import connected_components, shortest_path

_TOLERANCE = 1e-9


def nash_weights(margins: np.ndarray) -> np.ndarray:
    """The mixture of players that no player beats. Of several, it is the one with the most entropy.

    `margins` is antisymmetric: what the row's player gains over the column's. A player's Nash average is
    its margin over this mixture.
    """
    margins = margins / (np.abs(margins).max() or 1.0)
    weights = _widest_equilibrium(margins)
    used = weights > -margins @ weights
    # Every equilibrium is made of the used players, and ties with each of them.
    ties = np.vstack([margins[used][:, used], np.ones(used.sum())])
    directions = null_space(ties, rcond=_TOLERANCE)
    weights[~used] = 0
    if directions.size:
        weights[used] = _most_even(weights[used], directions, margins[~used][:, used])
    return weights / weights.sum()


def _widest_equilibrium(margins: np.ndarray) -> np.ndarray:
    """One in which each player either has weight or loses to the mixture. Tucker showed that it exists."""
    count = len(margins)
    unbeaten = np.hstack([margins, np.zeros((count, 1))])
    # The last variable is the least of any player's weight plus its loss.
    decided = np.hstack([margins - np.eye(count), np.ones((count, 1))])
    solution = linprog(
        c=np.append(np.zeros(count), -1),
        A_ub=np.vstack([unbeaten, decided]),
        b_ub=np.zeros(2 * count),
        A_eq=[np.append(np.ones(count), 0)],
        b_eq=[1],
        options={"primal_feasibility_tolerance": _TOLERANCE, "dual_feasibility_tolerance": _TOLERANCE},
    )
    return np.maximum(solution.x[:count], 0)


def _most_even(start: np.ndarray, directions: np.ndarray, outsiders: np.ndarray) -> np.ndarray:
    """Moves an equilibrium along these directions to the most entropy at which no outsider beats it."""

    def negative_entropy(move: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.maximum(start + directions @ move, 1e-300)
        return weights @ np.log(weights), directions.T @ np.log(weights)

    limits = np.vstack([-np.eye(len(start)), outsiders])
    solution = minimize(
        negative_entropy,
        np.zeros(directions.shape[1]),
        jac=True,
        method="SLSQP",
        constraints=LinearConstraint(limits @ directions, ub=-limits @ start),
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    return np.maximum(start + directions @ solution.x, 0)


def cycles(beats: np.ndarray) -> list[list[int]]:
    """A shortest cycle from each group of players that cannot be put in order, where row beats column.

    Each player of a cycle beats the next, and the last beats the first.
    """
    _, groups = connected_components(beats, connection="strong")
    distances, previous = shortest_path(beats, unweighted=True, return_predecessors=True)
    # From the row's player to the column's, and straight back.
    rounds = np.where(beats.T, distances, np.inf)
    found = []
    for group in np.flatnonzero(np.bincount(groups) > 1):
        within = np.where((groups == group)[:, None], rounds, np.inf)
        first, last = np.unravel_index(within.argmin(), within.shape)
        cycle = [int(last)]
        while cycle[0] != first:
            cycle.insert(0, int(previous[first, cycle[0]]))
        found.append(cycle)
    return sorted(found)
