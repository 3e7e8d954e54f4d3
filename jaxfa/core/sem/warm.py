"""An analysis that makes one run, from a reference fit. It compiles no starts and no search."""

from dataclasses import dataclass

from jaxfa.core import search
from jaxfa.core.namespace import Tensor, namespace
from jaxfa.core.runner import Order, Runner, Shared
from jaxfa.core.sem import analysis
from jaxfa.core.sem.analysis import SEMLead, SEMPolicy, SEMProgram
from jaxfa.core.sem.discrepancy import Target
from jaxfa.core.sem.problem import SEMEstimate, SEMProblem, with_details
from jaxfa.core.sem.sample import SEMSample
from jaxfa.core.sem.solver import FisherSettings, SEMEnd, StartTables

_MAX_STEPS = 500  # no later run picks up a slow one


@dataclass(frozen=True)
class WarmProgram(SEMProgram):
    """One run from the lead's values. Its policy must be `resampled`."""

    def __call__(
        self, run: Runner, sample: SEMSample, lead: SEMLead | Shared[SEMLead] | None
    ) -> SEMEstimate:
        policy = Shared(self.policy)
        target, order, starts = self.stage(run, _from_lead, sample, lead, policy)
        target = with_details(target, sample)
        settings = FisherSettings(self.problem.twin, search.TOLERANCE, _MAX_STEPS)
        end = run.solve(self.solver, (target, starts), settings, order)
        ended = end, sample, target, order, lead, policy, Shared(self.problem)
        return self.rotated(run, run.map(_as_it_ended, *ended), lead)


def _from_lead(
    sample: SEMSample, lead: SEMLead, policy: SEMPolicy, problem: SEMProblem
) -> tuple[Target, Order, StartTables]:
    target, order, guess = analysis.opening(sample, lead, policy, problem)
    tables: Tensor = namespace(guess).tile(guess, (analysis.STARTS_A_ROUND, 1, 1))
    return target, order, StartTables(tables, order.start)


def _as_it_ended(
    end: SEMEnd,
    sample: SEMSample,
    target: Target,
    order: Order,
    lead: SEMLead,
    policy: SEMPolicy,
    problem: SEMProblem,
) -> SEMEstimate:
    marker = namespace(end.value).ones(())
    _, hunt = analysis.doubt(end, marker, target, order, None, policy, problem)
    return analysis.as_estimate(end, hunt, sample, target, lead, problem)
