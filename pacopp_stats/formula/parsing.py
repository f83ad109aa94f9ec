"""``reward ~ contexts | action``, and the terms of a behaviour model."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pacopp_stats.data.frames import is_filler, require_columns
from pacopp_stats.data.kinds import Role
from pacopp_stats.errors import FormulaError, listing
from pacopp_stats.formula.stages import Decision, refuse_disorder
from pacopp_stats.formula.survival import Survival, parse_survival
from pacopp_stats.formula.syntax import DOT, QUOTED, expand, quote, resolve_names, split
from pacopp_stats.formula.terms import Terms, bind

_SHAPE = "Write 'reward ~ contexts | action', with 1 for no contexts."
_STAGES = " For several decisions, write 'reward ~ x0 | a0 | x1 | a1'."


@dataclass(frozen=True, eq=False)
class Formula:
    """The three parts of a formula. `outcomes` are the reward's columns that are not contexts."""

    reward: Terms | None
    contexts: Terms
    action: str
    text: str
    outcomes: tuple[str, ...]
    survival: Survival | None = None  # if the reward is a censored time
    decisions: tuple[Decision, ...] = ()  # all of them, if there are several

    @property
    def left(self) -> str:
        return "".join(split(self.text, "~")[:-1])

    @property
    def reward_roles(self) -> dict[str, Role]:
        """The columns that the left side reads."""
        event = self.survival.event.roles if self.survival else {}
        return event | (self.reward.roles if self.reward else {})


def caller_scope(texts: Iterable[object], depth: int) -> dict[str, Any]:
    """The caller's variables that these formulas name. Anything but text is skipped.

    A `depth` of 1 is the caller of the function that calls this one.
    """
    texts = [
        each for text in texts for each in (text if isinstance(text, list | tuple) else [text])
    ]
    code = " ".join(re.sub(QUOTED, " ", text) for text in texts if isinstance(text, str))
    names = re.findall(r"(?<![\w.])[^\W\d]\w*", code)
    try:
        caller = sys._getframe(depth + 1)
    except ValueError:  # Called straight from a new thread or from C.
        return {}
    spaces = (caller.f_globals, caller.f_locals)
    return {name: space[name] for space in spaces for name in names if name in space}


def parse_formula(
    text: str,
    frame: pd.DataFrame,
    scope: Mapping[str, Any],
    *,
    action: str | None = None,
    reserved: Collection[str] = (),
    needs_reward: bool = True,
    likely_action: Callable[[str], bool] | None = None,
) -> Formula:
    """Read ``reward ~ contexts | action`` against the columns of a frame.

    The frame comes from `as_frame`, and the scope from `caller_scope`.

    Parameters
    ----------
    action : str, optional
        The action's column, in place of the bar.
    reserved : collection of str
        Columns with another role, which the dot leaves out.
    needs_reward : bool
        If false, the left side is optional, and only keeps its columns out of the dot.
    likely_action : callable, optional
        Whether a column could be the action, to correct a formula that names none.
    """
    if not isinstance(text, str):
        raise FormulaError(f"the formula is of type {type(text).__name__}, not text. {_SHAPE}")
    *lefts, right = split(text, "~")
    left = "".join(lefts)
    right, *bars = split(right, "|")
    if (
        len(lefts) > 1
        or (bars and len(bars) % 2 == 0)
        or not all([right, *bars])
        or (needs_reward and not left)
    ):
        raise FormulaError(
            f"the formula {text!r} lacks a part or has one too many. {_SHAPE}"
            + _STAGES * (len(bars) > 1)
        )

    reward, survival = None, None
    if needs_reward or left in frame.columns:
        if left not in frame.columns:
            survival = parse_survival(left, scope, lambda part: _argument(part, frame, scope))
        reward = survival.time if survival else _reward(left, frame, scope)
    left_columns = reward.columns if reward else _mentioned(left, frame)
    left_columns += survival.event.columns if survival else ()
    if not bars and action is None:
        given = _terms(right, frame, scope, {*reserved, *left_columns})
        raise _no_action(left, right, given, likely_action)
    action = _action(bars[:1], action, frame, scope)
    decisions = _decisions([right, *bars], frame, scope) if len(bars) > 1 else ()
    contexts = _terms(right, frame, scope, {*reserved, *left_columns, action})

    if action in contexts.roles:
        raise FormulaError(
            f"the action {action!r} is also among the contexts, but the policy has not chosen it "
            f"yet when a new case arrives. Write {_corrected(left, contexts, action)!r}."
        )
    if not needs_reward or reward is None:
        return Formula(None, contexts, action, text, (), None, decisions)
    outcomes = tuple(
        name for name in dict.fromkeys(left_columns) if name not in (*contexts.roles, action)
    )
    for part in (reward, survival.event) if survival else (reward,):
        if not set(part.columns) & set(outcomes):
            raise FormulaError(
                f"the reward's column {listing(part.columns)} is also on the right of ~, so it "
                "would be predicted from itself. Remove it from the right side."
            )
    roles: dict[str, Role] = {
        name: contexts.roles.get(name, "action" if name == action else role)
        for name, role in reward.roles.items()
    }
    return Formula(
        replace(reward, roles=roles), contexts, action, text, outcomes, survival, decisions
    )


def parse_behavior(
    text: str, frame: pd.DataFrame, scope: Mapping[str, Any], *, reserved: Collection[str]
) -> tuple[Terms, Terms | None]:
    """Read the terms of a behaviour model, and any after a bar for its spread."""
    *lefts, right = split(text, "~")
    parts = split(right, "|")
    if len(lefts) > 1 or len(parts) > 2 or not all(parts):
        raise FormulaError(
            f"behavior={text!r} lacks a part or has one too many. Write terms such as "
            "'age + C(site)', and after one bar any terms for the spread of a dose."
        )
    mean, *spread = (_terms(part, frame, scope, reserved) for part in parts)
    return mean, spread[0] if spread else None


def _code(text: str, frame: pd.DataFrame) -> str:
    """The text as patsy's code. A whole part that is a column's name needs no quotes."""
    if text in frame.columns and text not in ("0", "1", "."):
        return quote(text)
    return resolve_names(re.sub(r"\s*[\r\n]\s*", " ", text), frame.columns)


def _terms(
    text: str, frame: pd.DataFrame, scope: Mapping[str, Any], reserved: Collection[str]
) -> Terms:
    code = _code(text, frame)
    others = frame.columns if DOT in code else ()
    dot = tuple(name for name in others if name not in reserved and not is_filler(frame[name]))
    products = expand(code, dot)
    # A misspelt name after a minus would silently leave the column in.
    if removed := split(code, "-")[1:]:
        bind(expand(" + ".join(removed)), frame, scope)
    return bind(products, frame, scope)


def _mentioned(text: str, frame: pd.DataFrame) -> tuple[str, ...]:
    words = re.findall(r"`([^`]*)`|'([^']*)'|\"([^\"]*)\"|([\w.]+)", text)
    return tuple(name for name in map("".join, words) if name in frame.columns)


def _reward(text: str, frame: pd.DataFrame, scope: Mapping[str, Any]) -> Terms:
    code = quote(text) if text in frame.columns else _code(text, frame)
    if any(len(split(code, sign)) > 1 for sign in "-+*/:"):
        raise FormulaError(
            f"on the left of ~, {text} would be read as a list of terms, not as arithmetic. Write "
            f"I({text}), or put backticks around it if it is the name of a column."
        )
    terms = bind([(code,)], frame, scope)
    # Text stays text only where the term looks at it, as in I(status == "cured").
    compared = re.search(
        r"""([=!<>]=|[<>])\s*['"]|['"]\s*[=!<>]|\.(isin|between)\(\W*['"]\w""", code
    )
    return replace(terms, roles=dict.fromkeys(terms.columns, "context" if compared else "number"))


def _decisions(
    parts: list[str], frame: pd.DataFrame, scope: Mapping[str, Any]
) -> tuple[Decision, ...]:
    if any(DOT in _code(part, frame) for part in parts):
        raise FormulaError(
            "the dot cannot be used with several stages, since it does not say which columns were "
            "known before which action. Name each stage's contexts."
        )
    decisions = tuple(
        Decision(
            f"`{text}`" if text in frame.columns and text != "1" else text,
            _terms(text, frame, scope, ()).columns,
            _action([action], None, frame, scope),
        )
        for text, action in zip(parts[::2], parts[1::2], strict=True)
    )
    refuse_disorder(decisions)
    return decisions


def _argument(text: str, frame: pd.DataFrame, scope: Mapping[str, Any]) -> Terms:
    """Inside a call, signs are arithmetic."""
    return _reward(text if text in frame.columns else f"I({text})", frame, scope)


def _action(
    bars: list[str], given: str | None, frame: pd.DataFrame, scope: Mapping[str, Any]
) -> str:
    if given is not None:
        given = str(given).strip()
        require_columns(frame, [given])
    if not bars:
        return str(given)
    (name,) = bars
    if name not in frame.columns:
        terms = bind(expand(_code(name, frame)), frame, scope)
        if len(terms.columns) != 1 or terms.text != terms.columns[0]:
            raise FormulaError(
                f"the action {name!r} is not one column. Add it to the data as a column and put "
                "its name alone after the bar; labels need no C()."
            )
        name = terms.columns[0]
    if given not in (None, name):
        raise FormulaError(
            f"the formula's action is {name!r}, but action={given!r}. Name it in one place only."
        )
    return name


def _corrected(left: str, contexts: Terms, action: str) -> str:
    """The formula with the action moved behind the bar."""
    kept = (
        tuple(code for code in term if action not in contexts.variables[code].columns)
        for term in contexts.products
    )
    right = " + ".join(dict.fromkeys(":".join(term) for term in kept if term)) or "1"
    shown = action if quote(action) == action else f"`{action}`"
    return f"{left} ~ {right} | {shown}".strip()


def _no_action(
    left: str, right: str, terms: Terms, likely_action: Callable[[str], bool] | None
) -> FormulaError:
    likely = [name for name in terms.columns if likely_action and likely_action(name)]
    if likely:
        remedy = "Write " + " or ".join(repr(_corrected(left, terms, name)) for name in likely[:3])
    else:
        remedy = f"Move its column behind a bar, as in '{left} ~ contexts | action'"
    return FormulaError(
        f"the formula '{left} ~ {right}' does not say which column is the action that the policy "
        f"chooses. {remedy}, or pass action=."
    )
