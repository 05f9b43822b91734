"""Polynomials with integer coefficients, in numbered unknowns."""

from collections.abc import Mapping

# From each product of unknowns, which are known by their numbers and sorted, to its coefficient, never zero.
Polynomial = Mapping[tuple[int, ...], int]


def added(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """`a + factor * b`."""
    total = dict(a)
    for product, coefficient in b.items():
        total[product] = total.get(product, 0) + factor * coefficient
    return {product: coefficient for product, coefficient in total.items() if coefficient}


def multiplied(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for product, coefficient in a.items():
        total = added(total, {tuple(sorted(product + other)): own for other, own in b.items()}, coefficient)
    return total


def divided(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest. The rest is empty if `b` is a factor of `a`."""
    lead = max(b, key=_rank)
    quotient: Polynomial = {}
    rest: Polynomial = {}
    while a:
        product = max(a, key=_rank)
        others = list(product)
        for unknown in lead:
            if unknown in others:
                others.remove(unknown)
        if len(others) + len(lead) == len(product) and not a[product] % b[lead]:
            term = {tuple(others): a[product] // b[lead]}
            quotient, a = added(quotient, term), added(a, multiplied(term, b), -1)
        else:
            term = {product: a[product]}
            rest, a = added(rest, term), added(a, term, -1)
    return quotient, rest


def _rank(product: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    return len(product), product[::-1]
