"""Whom a fit speaks for, in words."""

from collections.abc import Iterator

from pacopp_stats.common.rounding import percent
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.policies.values import describe
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.population import Supported


def spoken_for(log: PreparedLog) -> str:
    """The population and any regions left out of it; nothing if it is everyone."""
    named, domain = [factor.whom for factor in log.factors if factor.whom], log.request.domain
    if criterion := domain.criterion:
        given, text = describe(criterion.condition), isinstance(criterion.condition, str)
        named.insert(0, f"cases with {given}" if text else f"the cases that {given} picks")
    population, share, regions = ", among ".join(named), domain.share, domain.regions
    if (cases := log.target_cases) is not None:
        share *= cases.usable
        others = (
            "a level is new to the log" * bool(cases.unseen),
            "a context is blank" * bool(cases.lacking),
        )
        regions = ", or where ".join(filter(None, [regions, *others]))
    if not regions:
        whole = isinstance(log.options.population, Supported)
        return population or "all cases: no region of the contexts is too thin" * whole
    shown = percent(round(share, 2)) if share < 0.99 else "over 99%"
    return f"{shown} of {population or 'cases'}: not those where {regions}"


def audience_fields(fit: Fit) -> Iterator[tuple[str, str]]:
    if words := spoken_for(fit.log):
        yield "Speaks for", words
    yield from (line for account in fit.accounts for line in account.scope)
