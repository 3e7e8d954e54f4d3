"""Exploratory fits of correlation matrices: shapes, hard problems, methods and rotations."""

from functools import partial
from typing import Any

import numpy as np

import jaxfa
from bench import r
from bench.common import sample_correlations
from bench.sweep.job import BATCH, PEER_SECONDS, SINGLE, SINGLE_CALLS, Job, Jobs, Peer, share
from jaxfa.core.rotation.criteria import CRITERIA

_MOST_DISTINCT = 50_000  # a larger batch repeats its matrices
_MANY_STARTS = "factanal, a start for each variable"


def quartimin(loadings: Any) -> Any:
    """As a user would write it."""
    squares = loadings**2
    return (squares.sum(1) ** 2).sum() - (squares**2).sum()


def beside_r(model: jaxfa.EFA, stack: np.ndarray, n_obs: int, loadings: np.ndarray) -> Peer:
    """A user's discrepancy here is ML, and a user's criterion is quartimin."""
    rotation, k = model.resolved_rotation, model.n_factors
    criterion = "quartimin" if callable(rotation.criterion) else rotation.criterion
    method = "ml" if callable(model.method) else model.method
    job = {"method": method, "rotation": criterion if k > 1 else "none"}
    if rotation.target is not None:
        job["target"] = np.array(rotation.target).tolist()
    found = r.run("any_efa", stack=stack[:400], k=k, n=n_obs, seconds=PEER_SECONDS, **job)
    name = "factanal" if method == "ml" else "psych"
    return Peer(name, found["seconds"], found.get("kernels", np.nan), _agreement(found, loadings))


def _agreement(found: dict[str, Any], loadings: np.ndarray) -> str:
    theirs = r.aligned(found["answers"], loadings)
    return share(np.abs(theirs - loadings[: len(theirs)]).max(axis=(1, 2)) < 0.002)


def efa(p: int, k: int, n_obs: int, count: int, true: int = 0, **options: Any) -> Job:
    """`true` is the number of factors in the population, if it is not `k`."""
    size = min(count, _MOST_DISTINCT) if count > 1 else SINGLE_CALLS
    stack = sample_correlations(p, true or k, n_obs, size, seed=1)
    model = jaxfa.EFA(k, **options)
    calls = list(stack) if count == 1 else [np.resize(stack, (count, p, p))]

    def run() -> list[Any]:
        return [model.fit(jaxfa.Moments(matrices, n_obs)).loadings for matrices in calls]

    def peer(loadings: list[Any]) -> Peer:
        return beside_r(model, stack, n_obs, np.array(loadings) if count == 1 else loadings[0])

    return Job(run, count * len(calls), peer, BATCH if count > 1 else SINGLE)


def spare_factor(p: int, k: int, n_obs: int, count: int) -> Job:
    """R makes enough starts to be as accurate. It agrees where it reaches the same discrepancy."""
    stack = sample_correlations(p, k - 1, n_obs, count, seed=1)

    def peer(ours: np.ndarray) -> Peer:
        job = {"k": k, "n": n_obs, "seconds": 3 * PEER_SECONDS, "way": _MANY_STARTS}
        found = r.run("spare_factor", stack=stack, **job)[_MANY_STARTS]
        gaps = np.array(found["answers"], float) - ours[: len(found["answers"])]
        return Peer(
            f"factanal, {p + 1} starts", found["seconds"], agreement=share(abs(gaps) < 1e-5)
        )

    return Job(lambda: jaxfa.EFA(k).fit(jaxfa.Moments(stack, n_obs)).discrepancy, count, peer)


def rotation_alone(p: int, k: int, count: int) -> Job:
    values, vectors = np.linalg.eigh(sample_correlations(p, k, 400, count, seed=1))
    stack = vectors[..., -k:] * np.sqrt(values[:, None, -k:])

    def peer(ours: np.ndarray) -> Peer:
        found = r.run("rotate_only", stack=stack, seconds=PEER_SECONDS)
        return Peer("GPArotation", found["seconds"], agreement=_agreement(found, ours))

    return Job(lambda: jaxfa.rotate(stack).loadings, count, peer)


def _shape(p: int, k: int, n_obs: int, count: int, true: int = 0, **options: Any) -> Jobs:
    name = f"{p} × {k}" + f" ({true} true)" * bool(true) + f", N = {n_obs:,}"
    name += f", batch of {count:,}" * (count > 1) + ", one start" * ("n_starts" in options)
    return {name: partial(efa, p, k, n_obs, count, true, **options)}


def _shapes(*shapes: tuple[int, ...], **options: Any) -> Jobs:
    return {name: job for shape in shapes for name, job in _shape(*shape, **options).items()}


SHAPES = _shapes(
    (3, 1, 100, 20_000),
    (6, 2, 50, 4000),
    (12, 3, 300, 10),
    (12, 3, 300, 100),
    (12, 3, 300, 200_000),
    (30, 6, 500, 1000),
    (75, 7, 800, 300),
    (200, 20, 2000, 24),
    (500, 30, 5000, 6),
)
_HARD = [(14, 4, 250, 1000, 3), (28, 5, 400, 300, 4), (18, 5, 200, 200, 3), (15, 2, 250, 1000, 3)]
HARD = _shapes(*_HARD) | _shapes(*_HARD, n_starts=1)
HARD["20 × 5 (4 true), N = 300, batch of 500, equal accuracy"] = partial(
    spare_factor, 20, 5, 300, 500
)
SINGLES = _shapes(
    (3, 1, 100, 1),
    (6, 2, 200, 1),
    (9, 3, 200, 1),
    (14, 4, 250, 1, 3),
    (30, 6, 500, 1),
    (200, 20, 2000, 1),
)
METHODS: Jobs = {
    method: partial(efa, 15, 3, 400, 2000, method=method)
    for method in ("minres", "ipf", "pf", "pca")
}
METHODS["triads, 3 × 1"] = partial(efa, 3, 1, 100, 20_000, method="triads")
_SETTINGS = {"cf": {"kappa": 0.2}, "target": {"target": 0.6 * np.eye(3).repeat(5, axis=0)}}
ROTATIONS: Jobs = {
    name: partial(efa, 15, 3, 400, 1000, rotation=jaxfa.Rotation(name, **_SETTINGS.get(name, {})))
    for name in CRITERIA
    if name not in ("oblimin", "promax-psych")  # timed above; the same code as promax
}
ROTATIONS["a user's function"] = partial(efa, 15, 3, 400, 1000, rotation=quartimin)
ROTATIONS["`rotate` alone, oblimin"] = partial(rotation_alone, 15, 3, 2000)
