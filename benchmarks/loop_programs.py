"""Kernels in numba's style.

Each maker gives a function and its arguments, of which the first gets a gradient.
"""

import math

import numba
import numpy as np


def viterbi(rng):
    def best_path(transition, emission):
        score, new = emission[0].copy(), np.empty(len(transition))
        for t in range(1, len(emission)):
            for j in range(len(new)):
                best = -1e30
                for i in range(len(new)):
                    best = max(best, score[i] + transition[i, j])
                new[j] = best + emission[t, j]
            score[:] = new
        return score.max()

    return best_path, (rng.standard_normal((24, 24)), rng.standard_normal((1000, 24)))


def knapsack(rng):
    def most_value(values, weights, capacity):
        best = np.zeros(capacity + 1)
        for i in range(len(values)):
            for room in range(capacity, weights[i] - 1, -1):
                best[room] = max(best[room], best[room - weights[i]] + values[i])
        return best[capacity]

    return most_value, (rng.random(200), rng.integers(1, 100, 200), 2000)


def sparse_rows(rng):
    def relaxed(entries, starts, columns):
        x = np.zeros(len(starts) - 1)
        for _ in range(5):
            for i in range(len(x)):
                first, last = starts[i], starts[i + 1]
                x[i] = (1 - np.sum(entries[first:last] * x[columns[first:last]])) / 20
        return np.sum(x * x)

    starts = np.cumsum([0, *rng.integers(1, 16, 5000)])
    return relaxed, (rng.random(starts[-1]), starts, rng.integers(0, 5000, starts[-1]))


def decision_tree(rng):
    def error(leaves, features, thresholds, x, y):
        total = 0.0
        for row in range(len(x)):
            node = 0
            while node < len(features):
                node = 2 * node + 1 if x[row, features[node]] < thresholds[node] else 2 * node + 2
            total += (leaves[node - len(features)] - y[row]) ** 2
        return total

    splits = rng.integers(0, 8, 1023), 0.3 * rng.standard_normal(1023)
    return error, (rng.standard_normal(1024), *splits, rng.standard_normal((20_000, 8)), rng.random(20_000))


def ray_marching(rng):
    def brightness(spheres, pixels):
        total = 0.0
        for i in range(pixels):
            for j in range(pixels):
                x, y = (i + 0.5) / pixels - 0.5, (j + 0.5) / pixels - 0.5
                length, t = math.sqrt(x * x + y * y + 1), 0.0
                for _ in range(100):
                    gap, z = 1e9, t / length
                    for s in spheres:
                        gap = min(
                            gap, math.sqrt((z * x - s[0]) ** 2 + (z * y - s[1]) ** 2 + (z - s[2]) ** 2) - s[3]
                        )
                    t += gap
                    if gap < 1e-9 or t > 20:
                        break
                total += math.exp(-t)
        return total

    return brightness, (np.array([[0.1, 0.1, 3, 2], [0.3, 0.2, 1.5, 0.5], [-0.4, 0.1, 2, 0.9]]), 60)


def elimination(rng):
    def log_determinant(matrix):
        a = matrix.copy()
        for k in range(len(a) - 1):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return np.sum(np.log(np.diag(a)))

    return log_determinant, (rng.random((120, 120)) + 120 * np.eye(120),)


@numba.njit
def rates(y, p):
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def adaptive_steps(rng):
    def prey(p, end):
        y, t, h, total = np.ones(2), 0.0, 0.01, 0.0
        while t < end:
            h = min(h, end - t)
            k1 = rates(y, p)
            k2 = rates(y + h * k1, p)
            k3 = rates(y + h / 4 * (k1 + k2), p)
            error = np.sqrt(np.sum((h * (k1 + k2 - 2 * k3) / 3) ** 2)) + 1e-14
            if error < 1e-6:
                y, t = y + h * (k1 + k2 + 4 * k3) / 6, t + h
                total += h * y[0]
            h *= min(2.0, max(0.3, 0.8 * (1e-6 / error) ** (1 / 3)))
        return total

    return prey, (np.array([1.5, 1.0, 1.0, 3.0]), 20.0)


def heat(rng):
    def energy(c, steps):
        u = np.zeros(c.shape)
        u[0, :] = 1
        v = u.copy()
        for _ in range(steps):
            for i in range(1, len(c) - 1):
                for j in range(1, c.shape[1] - 1):
                    around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                    v[i, j] = u[i, j] + c[i, j] * (around - 4 * u[i, j])
            u, v = v, u
        return np.sum(u * u)

    return energy, (0.1 + 0.1 * rng.random((100, 120)), 100)


def bodies(rng):
    def potential(x):
        total = 0.0
        for i in numba.prange(len(x)):
            for j in range(len(x)):
                if i != j:
                    dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                    total += 1 / math.sqrt(dx * dx + dy * dy + dz * dz + 0.1)
        return total

    return potential, (rng.standard_normal((700, 3)),)


def volatility(rng):
    def deviance(p, returns):
        variance, total = 1.0, 0.0
        for r in returns:
            total += math.log(variance) + r * r / variance
            variance = p[0] + p[1] * r * r + p[2] * variance
        return total

    return deviance, (np.array([0.1, 0.1, 0.8]), rng.standard_normal(100_000))


PROGRAMS = (viterbi, knapsack, sparse_rows, decision_tree, ray_marching)
PROGRAMS += (elimination, adaptive_steps, heat, bodies, volatility)
