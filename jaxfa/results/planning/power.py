"""`RequiredSample`: the N that gives a test its power, and the curve that it was read from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxfa.base.arrays import Arrays
from jaxfa.base.display import Blocks, Grid, printable, wrapped
from jaxfa.base.result import Result, plain

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class RequiredSample(Result):
    """The result of `sample_size`.

    Attributes:
        n_obs: The sample size that has the target power. With groups, it is their total.
        interval: 95% limits for the Monte Carlo error of `n_obs`, about 2% to each side by default.
        group_sizes: `n_obs` split among the groups, in the population's proportions.
        value: The parameter's value when the model is fitted to the population.
        curve: A frame with `n_obs`, `power`, `power_mcse` and `not_converged` for each N that was
            simulated.
        seed: The seed that repeats the result.
    """

    parameter: str
    value: float  # what the model estimates for it in the population
    power: float  # the target
    level: float
    n_obs: int
    interval: tuple[int, int]  # 95% limits for the Monte Carlo error of `n_obs`
    group_sizes: tuple[int, ...]  # that add up to `n_obs`; none without groups
    at_minimum: bool  # the fewest rows that can be fitted already have the power
    seed: int
    points: Arrays  # the columns of `curve`

    @property
    def curve(self) -> "pd.DataFrame":
        """A row for each N that was simulated. A fit that fails counts as a miss in `power`."""
        import pandas as pd

        return pd.DataFrame(self.points)

    def to_frame(self) -> "pd.DataFrame":
        return self.curve

    def to_dict(self) -> dict[str, object]:
        fields = {name: part for name, part in vars(self).items() if name != "points"}
        return plain(fields | {"curve": self.points})

    def blocks(self) -> Blocks:
        groups = " + ".join(f"{size:,}" for size in self.group_sizes)
        lines = [
            f"Sample size for a power of {self.power:g} to detect {printable(self.parameter)} = "
            f"{self.value:.3g}, by a two-sided Wald test at {1 - self.level:.3g}",
            f"N = {self.n_obs:,}{f' ({groups} by group)' * bool(groups)}; 95% Monte Carlo "
            f"interval {self.interval[0]:,} to {self.interval[1]:,}; seed {self.seed}",
        ]
        sizes = [f"{size:,}" for size in self.points["n_obs"]]
        columns = {name: part for name, part in self.points.items() if name != "n_obs"}
        notes = ["A replication that does not converge counts as a miss."]
        if self.at_minimum:
            notes.append("No smaller sample can be fitted, and this one already has the power.")
        return ["\n".join(map(wrapped, lines)), Grid("N", sizes, columns), wrapped(" ".join(notes))]
