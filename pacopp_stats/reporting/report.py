"""One offline HTML page that a reviewer can read without Python, and repeat the fit from."""

import base64
import dataclasses
import inspect
import io
import math
import platform
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from importlib import metadata, resources
from typing import Any

import numpy as np

from pacopp_stats.behavior.specs import BestOf, Pooled, Strata
from pacopp_stats.common.arguments import as_list
from pacopp_stats.diagnostics.guarantee import most_assuming
from pacopp_stats.diagnostics.tables import typical_limits
from pacopp_stats.diagnostics.verdicts import checks_table
from pacopp_stats.errors import PacoppError, import_extra
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.policies import Learn, Learnt, Policy
from pacopp_stats.policies.regimes import Regime
from pacopp_stats.reporting import summary
from pacopp_stats.reporting.paragraph import methods_paragraph
from pacopp_stats.reporting.plots import plot
from pacopp_stats.reporting.render.blocks import Block, Fields
from pacopp_stats.reporting.render.document import Document
from pacopp_stats.reporting.render.html import STYLE, escape
from pacopp_stats.reporting.summary import check_blocks, detail_blocks, diagnose
from pacopp_stats.study.options import Options
from pacopp_stats.study.population import Supported
from pacopp_stats.version import __version__

# The browser itself then refuses any script, and any request.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_INCHES, _DPI = (6.4, 4.2), 160
_ALWAYS_SHOWN = ("epsilon", "delta", "seed")
_PACKAGES = ("numpy", "scipy", "pandas", "patsy", "statsmodels", "matplotlib")


def report(fit: Fit, include: object) -> str:
    """The page for this fit, with these analyses added."""
    return _page(summary.title(fit), _body(fit, _summarized(include)))


def comparison_report(
    comparison: Any, fits: Mapping[Hashable, Fit], given: Mapping[Hashable, Any], include: object
) -> str:
    """The page for a comparison, which has these fits of the policies that it was given."""
    document, analyses = comparison.summary(), _summarized(include)
    first = most_assuming(fits.values())
    policies = tuple((str(name), str(fit.weighting.asked)) for name, fit in fits.items())
    caption = "A band is where single cases fall in a typical context, not a confidence interval."
    body = [
        _section("Finding", *document.blocks),
        _figure(comparison.plot, caption),
        _section("Policies", Fields("policies", policies)),
        *_included(analyses),
        *(
            _section(f"Checks for {name}", *check_blocks(checks_table(fit)))
            for name, fit in fits.items()
        ),
        *_ending(first, methods_paragraph(first, fits), analyses, call(first, given)),
    ]
    return _page(document.title, body)


def _page(heading: str, body: Iterable[str]) -> str:
    title = escape(heading)
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title.replace('<br>', ' ')}</title>",
        f"<style>\n{STYLE}{style}</style></head><body><main>",
        f"<h1>{title}</h1>",
        *body,
        "</main></body></html>\n",
    ]
    return "\n".join(lines)


def _summarized(include: Any) -> list[tuple[Any, Document]]:
    """Each analysis with its summary. One may be given without a list."""
    found = []
    for analysis in [include] if hasattr(include, "summary") else as_list(include):
        method = getattr(analysis, "summary", None)
        document = method() if inspect.ismethod(method) else None
        if not isinstance(document, Document):
            raise PacoppError(
                f"include holds {analysis!r:.60}, which is not an analysis, so no report was "
                "written. Give results, as in include=[policy_value(fit), stability(fit)]."
            )
        found.append((analysis, document))
    return found


def _body(fit: Fit, analyses: list[tuple[Any, Document]]) -> Iterator[str]:
    typical, diagnostics = typical_limits(fit), diagnose(fit)
    reward, name = fit.log.reader.reward_name, fit.options.learner.limit(fit.options.side)
    yield _section(
        "Finding",
        *summary.alerts(fit),
        Fields("finding", tuple(summary.finding(fit, typical))),
        *summary.groups(fit, typical),
    )
    yield _figure(
        partial(plot, fit, "intervals"),
        f"The {name} for {reward}, over logged rows that follow the policy, or a sample of them "
        "if they are many. Where other contexts also move the limits, the shading is the median "
        f"among similar rows, and each row is judged by its own {name}.",
    )
    yield _section(
        "Assumptions and checks",
        Fields("assumptions", tuple(summary.assumptions(fit))),
        *check_blocks(diagnostics.checks),
        *summary.by_stage(fit.log, fit.weighting),
    )
    yield _figure(
        partial(plot, fit, "weights"),
        "A row's weight is the number of cases under the policy that it stands for. The further "
        "the outline lies to the right of the bars, the more the result rests on a few rows.",
    )
    if not diagnostics.balance.empty:
        yield _figure(
            partial(plot, fit, "balance"),
            "After weighting, the rows that follow the policy should resemble the population. "
            "This says nothing of causes that were not recorded.",
        )
    yield _section("Calibration", Fields("method", tuple(summary.method(fit))))
    yield _figure(
        partial(plot, fit, "calibration"),
        "Wider limits miss fewer of the rows that were held out for calibration."
        + fit.options.method.margin,
    )
    if fit.options.time:
        yield _figure(
            partial(plot, fit, "time"),
            "The promise is for the average over these periods. A fall in the latest would mean "
            "that the limits are going out of date.",
        )
    yield _section(
        "Tables", *summary.by_period(fit), *summary.band(fit), *detail_blocks(diagnostics)
    )
    yield from _included(analyses)
    yield from _ending(fit, methods_paragraph(fit), analyses, call(fit))


def _included(analyses: list[tuple[Any, Document]]) -> Iterator[str]:
    for analysis, document in analyses:
        yield _section(document.title, *document.blocks)
        if hasattr(analysis, "plot"):
            yield _figure(analysis.plot, document.title)


def _ending(
    fit: Fit, methods: str, analyses: list[tuple[Any, Document]], code: str
) -> Iterator[str]:
    more = dict.fromkeys(getattr(analysis, "_methods", "") for analysis, _ in analyses)
    yield f"<h2>Methods</h2>\n<p>{escape(' '.join(filter(None, [methods, *more])))}</p>"
    yield f"<h2>To repeat this</h2>\n<pre>{escape(code)}</pre>"
    facts = (("Seed", str(fit.options.seed)), ("Versions", versions(fit)))
    yield Document("", (Fields("versions", facts),)).as_html(style=False)


def _section(heading: str, *blocks: Block) -> str:
    return f"<h2>{escape(heading)}</h2>\n{Document('', blocks).as_html(style=False)}"


def _figure(draw: Callable[..., object], caption: str) -> str:
    """A plot as pixels, from which no row can be read as text. pyplot never sees the figure."""
    figure = import_extra("matplotlib.figure", "plot").Figure(_INCHES, layout="constrained")
    ax, png = figure.subplots(), io.BytesIO()
    ax.spines[["top", "right"]].set_visible(False)
    with warnings.catch_warnings():
        # The page's own text has every name, in the reader's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(ax=ax)
        figure.savefig(png, format="png", dpi=_DPI)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    described = escape(" ".join((ax.get_title("left") or ax.get_title() or caption).split()))
    image = f'<img src="{source}" alt="Plot: {described}">'
    return f'<figure class="plot">{image}<figcaption>{escape(caption)}</figcaption></figure>'


def call(fit: Fit, compared: Mapping[Hashable, Any] | None = None) -> str:
    """The call as Python, with a placeholder in angle brackets for a table or a function."""
    given, defaults = dict(_arguments(fit.options)), dict(_arguments(Options.check()))
    if len({_source(each) for each in fit.log.request.behaviors}) > 1:
        given["behavior"] = _source(list(fit.log.request.behaviors))
    defaults["learner"] = repr(fit.options.method.learner)
    arguments = [
        repr(fit.log.reader.formula.text),
        "data",
        _source(compared or fit.weighting.asked),
    ]
    arguments += [
        f"{name}={value}"
        for name, value in given.items()
        if value != defaults[name] or name in _ALWAYS_SHOWN
    ]
    lines = [
        "compare(" if compared else "pacopp(",
        *(f"    {argument}," for argument in arguments),
        ")",
    ]
    if (policies := fit.compared) > 1 and not compared:
        lines.append(f"# As one of {policies} policies in compare(), which share delta.")
    if (gamma := fit.weighting.gamma) > 1:
        lines.append(f"# Then widened by sensitivity(), at gamma = {gamma:g}.")
    return "\n".join(lines)


def versions(fit: Fit) -> str:
    """Python's, and those of the packages that the numbers and plots depend on."""
    options, packages = fit.options, list(_PACKAGES)
    if fit.learner.needs_sklearn or hasattr(options.behavior, "get_params"):
        packages.append("scikit-learn")
    found = (f"{name} {metadata.version(name)}" for name in packages)
    return ", ".join([f"pacopp-stats {__version__}", *found, f"Python {platform.python_version()}"])


def _arguments(options: Options) -> Iterator[tuple[str, str]]:
    as_given = {
        "method": options.method.name,
        "side": options.side.name,
        "learner": options.learner.given or options.learner.name,
        "reward_range": tuple(end if math.isfinite(end) else None for end in options.reward_range),
    }
    for name, value in (vars(options) | as_given).items():
        yield name, _source(value)


def _source(value: object) -> str:
    """A value as it could have been typed. Whatever may hold rows of the log is only named."""
    name = type(value).__name__
    match value:
        case np.number() | np.bool_() | np.str_():
            return repr(value.item())
        case Learnt():
            return _source(value.source)
        case Regime():
            return _source(list(value.policies))
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case Supported():
            return "Supported()"
        case Learn(how=None):
            return f"Learn(depth={value.depth}, minimize={value.minimize})"
        case Learn():
            return f"Learn({_source(value.how)})"
        case Strata():
            return f"Strata({', '.join(map(repr, value.columns))})"
        case Policy() | BestOf() | Pooled() if dataclasses.is_dataclass(value):
            parameters = inspect.signature(type(value)).parameters.values()
            given = (
                f"{parameter.name}=" * (parameter.kind is parameter.KEYWORD_ONLY)
                + _source(getattr(value, field.name))
                for parameter, field in zip(parameters, dataclasses.fields(value), strict=False)
                if not (parameter.default is None and getattr(value, field.name) is None)
            )
            return f"{name}({', '.join(given)})"
        case Mapping():
            return f"{{{', '.join(f'{_source(k)}: {_source(v)}' for k, v in value.items())}}}"
        case tuple():
            return f"({', '.join(map(_source, value))}{',' * (len(value) == 1)})"
        case None | str() | int() | float():
            return repr(value)
    if inspect.isroutine(value):
        return f"<function {value.__name__.strip('<>')}>"
    return repr(value) if hasattr(value, "get_params") else f"<{name}>"
