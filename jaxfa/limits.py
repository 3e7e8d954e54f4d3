"""Sizes past which jaxfa refuses at once, instead of running out of time or memory."""

from jaxfa.errors import InputError

MAX_VARIABLES = 2_000
MAX_FACTORS = 100
MAX_DATASETS = 100_000_000


def require_size(n_variables: int, n_factors: int = 1) -> None:
    if n_variables > MAX_VARIABLES:
        raise InputError(
            f"There are {n_variables:,} variables; the limit is {MAX_VARIABLES:,}. "
            "Variables belong in columns, and observations in rows."
        )
    if n_factors > MAX_FACTORS:
        raise InputError(f"There are {n_factors:,} factors; the limit is {MAX_FACTORS:,}.")
