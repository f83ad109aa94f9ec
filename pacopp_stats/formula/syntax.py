"""The text of a formula: its quoted names, its top-level signs, and its expansion into terms."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from patsy import PatsyError

# Not public, so setup.cfg bounds patsy's version. The public ModelDesc expands without limit.
from patsy.parse_formula import parse_formula as parse_tree

from pacopp_stats.data.limits import MAX_COLUMNS, MAX_ORDER, check_width
from pacopp_stats.data.text import PLAIN_NUMBER, find_column
from pacopp_stats.errors import FormulaError

# The code of each variable in one product.
type Term = tuple[str, ...]

DOT = "__other_columns__"
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_OPERATOR_WORDS = {"and", "or", "not", "in", "is", "if", "else", "for"}
# A letter, or an accent that is stored apart from its letter.
LETTER = r"[\w\u0300-\u036f]"
_PIECE = re.compile(rf"{QUOTED}|(?<![\w.)\]'\"])(?:{LETTER}+(?:\.+{LETTER}+)*\.*|\.(?![\w.]))")


def quote(name: str) -> str:
    """Code that refers to the column."""
    # Python would silently read the micro sign in a name as a Greek mu.
    plain = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if plain and not keyword.iskeyword(name) else f"Q({name!r})"


def resolve_names(text: str, columns: Collection[str]) -> str:
    """Python for backticks, for names such as ``income.1995`` or ``yield``, and for the dot."""

    def resolve(match: re.Match[str]) -> str:
        piece = match[0]
        if piece.startswith("`"):
            return f"Q({find_column(piece[1:-1].strip(), columns)!r})"
        if piece == ".":
            return DOT
        reserved = piece[0] in "'\"" or piece in _OPERATOR_WORDS or PLAIN_NUMBER.fullmatch(piece)
        name = piece if reserved else find_column(piece, columns)
        return quote(name) if name in columns and not reserved else piece

    return _PIECE.sub(resolve, text)


def split(text: str, sign: str) -> list[str]:
    """The parts between the signs that are outside all quotes and brackets."""
    parts, start, depth = [], 0, 0
    for match in re.finditer(rf"{QUOTED}|[][(){{}}{sign}]", text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth < 0:
            break
        if match[0] == sign and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    if depth:
        raise FormulaError(
            f"the brackets in {text!r} do not pair up, so it cannot be read. Close each one, and "
            "put backticks around any column name that holds a bracket."
        )
    return [*parts, text[start:].strip()]


@lru_cache(maxsize=256)
def expand(code: str, others: tuple[str, ...] = ()) -> tuple[Term, ...]:
    """The terms, by patsy's rules, with `others` for the dot. The intercept is left implied."""
    try:
        return tuple(_expand(parse_tree(f"~ {code}").args[-1], others))
    except FormulaError:
        raise
    except Exception as error:  # patsy lets through whatever Python's tokenizer raises.
        reason = error.message if isinstance(error, PatsyError) else "it is not valid Python"
        raise FormulaError(
            f"the terms {code.replace(DOT, '.')!r} cannot be read: {reason}. Join terms with +, "
            "put arithmetic inside I(), and put backticks around unusual column names."
        ) from error


def _expand(node: Any, others: tuple[str, ...]) -> list[Term]:
    # patsy's own expansion has no limit on size, and overflows the stack on a long sum.
    steps = []
    while len(node.args) == 2:
        steps.append(node)
        node = node.args[0]
    terms = _operand(node, others)
    for step in reversed(steps):
        if step.type == "**":
            terms = _power(terms, step.args[1])
        else:
            terms = _combine(step.type, terms, _expand(step.args[1], others))
        check_width("the formula", len(terms))
    return terms


def _operand(node: Any, others: tuple[str, ...]) -> list[Term]:
    if node.type == "PYTHON_EXPR":
        code = node.token.extra
        return [(quote(name),) for name in others] if code == DOT else [(code,)]
    if node.type == "NUMBER":
        raise PatsyError(f"the number {node.token.extra} is not a term")
    inner = _expand(node.args[0], others) if node.args else []
    if inner and node.type != "+":
        raise PatsyError(f"{node.type!r} has nothing on its left")
    return inner


def _combine(sign: str, left: list[Term], right: list[Term]) -> list[Term]:
    if sign == "+":
        return left + [term for term in right if not _among(term, left)]
    if sign == "-":
        return [term for term in left if not _among(term, right)]
    if sign == "~" or not left or not right:
        raise PatsyError(f"{sign!r} needs a term on each side")
    if sign == "/":
        return _distinct([*left, *_products([sum(left, ())], right)])
    return _distinct([*(left + right if sign == "*" else []), *_products(left, right)])


def _among(term: Term, terms: list[Term]) -> bool:
    return term in terms or (len(term) > 1 and set(term) in map(set, terms))


def _power(terms: list[Term], exponent: Any) -> list[Term]:
    if exponent.args or not exponent.token.extra.isdecimal() or int(exponent.token.extra) < 1:
        raise PatsyError("'**' needs a positive whole number")
    if len(terms) == 1 and int(exponent.token.extra) > 1:
        power = f"{':'.join(terms[0])}**{exponent.token.extra}"
        raise FormulaError(
            f"in a formula, {power} crosses a term with itself, which changes nothing. For the "
            f"power, write I({power})."
        )
    result = highest = terms
    for _ in range(1, min(int(exponent.token.extra), len(terms))):
        highest = _products(terms, highest)
        result = _distinct(result + highest)
    return result


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(tuple(dict.fromkeys(one + two)) for one in left for two in right)


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(term) > MAX_ORDER:
            raise FormulaError(
                f"the term {':'.join(term)} crosses {len(term)} factors, and the limit is "
                f"{MAX_ORDER}. Keep to lower orders, as in (a + b + c)**2."
            )
        if len(found) > MAX_COLUMNS:
            check_width("the formula", len(found))
    return list(found.values())
