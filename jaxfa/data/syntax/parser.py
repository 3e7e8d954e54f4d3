"""Reads lavaan's model syntax into terms, definitions and constraints. Nothing is executed."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import lark

from jaxfa.base.errors import InputError, suggestion
from jaxfa.data.syntax.modifiers import modifiers_of
from jaxfa.data.syntax.products import multiplied
from jaxfa.data.syntax.statements import Equation, Expression, Line, Modifier, Syntax, Term, is_a

MAX_CHARACTERS = 200_000
MAX_DEPTH = 50
MAX_TERMS = 20_000

# Both sides of every operator are read as arithmetic; formulas are picked out of that afterwards.
_GRAMMAR = r"""
start: statement? (_END statement?)*
statement: sum OPERATOR sum
?sum: product (SIGN product)*
?product: signed (TIMES signed)*
?signed: power | SIGN power
?power: atom | atom ("^" | "**") signed
?atom: NAME | NUMBER | STRING | call | "(" sum ")"
call: NAME "(" sum ("," sum)* ")"

OPERATOR: /=[ \t]*~|~\*~|~[ \t]*~|<~|~|:[ \t]*=|==|<=?|>=?|\|/
SIGN: /[+-]/
TIMES: /\*(?!\*)|[\/?]/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: _WORD (/[ \t]*:[ \t]*/ _WORD)*
_WORD: /(([^\W\d]|\.)[\w.]*|`[^`\n]+`)/
STRING: /"[^"\n]*"|'[^'\n]*'/
_END.2: /;|\n\s*(?![\s+])/
%ignore /[^\S\n]+/
%ignore /\n\s*/
"""
_COMPARISONS = ("==", "<", "<=", ">", ">=")
_HINTS = {"=": " The operators are =~, ~, ~~, |, :=, ==, < and >."}
_SECTIONS = {
    "level": "multilevel models are not supported. For clustered rows, see cluster=.",
    "class": "mixture models are not supported.",
    "group": "write one model for all groups, with c(...)* where they differ, and give group=.",
}
# Word processors and PDF files have their own tilde, minus and quotes.
_PLAIN = {0xFEFF: None, 0x2DC: "~", 0x223C: "~", 0x2212: "-", 0x201C: '"', 0x201D: '"'}


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(
        _GRAMMAR, parser="lalr", propagate_positions=True, lexer_callbacks={"NAME": _bare}
    )


def _bare(name: lark.Token) -> lark.Token:
    """The name without its backticks, and without the spaces around a product's colons."""
    return name.update(value=re.sub(r"`([^`]*)`|\s", r"\1", name))


def written(name: str) -> str:
    """A variable's name as syntax, in backticks unless it is a plain word or a product."""
    word = r"([^\W\d]|\.(?!\d))[\w.]*"
    plain = re.fullmatch(f"{word}(:{word})*", name) and unicodedata.is_normalized("NFC", name)
    return name if plain else f"`{name}`"


def _cleaned(line: str) -> str:
    """The line without its comment, and in plain characters except between backticks."""

    def cleaned(part: re.Match[str]) -> str:
        return part[1] or unicodedata.normalize("NFC", part[2] or "").translate(_PLAIN)

    return re.sub(r"(`[^`]*`)|([^`#!]+)|[#!].*", cleaned, line).strip()


def parse(text: object) -> Syntax:
    if not isinstance(text, str):
        raise InputError(f"The model must be text in lavaan's syntax, not a {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The model is longer than the limit of {MAX_CHARACTERS:,} characters.")
    return _parse(text)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> Syntax:
    lines = [_cleaned(line) for line in text.splitlines()]
    text = "\n".join(lines)
    try:
        tree: Expression = _parser().parse(text)
    except lark.UnexpectedInput as error:
        _refuse_sections(lines)
        found = str(getattr(error, "char", None) or getattr(error, "token", "")).strip()
        line = Line(error.line, lines[error.line - 1])
        if not found:
            raise line.error("the statement is incomplete.") from None
        raise line.error(f"{found!r} is not expected here.{_HINTS.get(found, '')}") from None
    blocks: dict[str, str] = {}
    wordings: dict[str, str] = {}
    syntax = Syntax([], [], [], blocks, wordings)
    for statement in tree.children:
        left, operator, right = statement.children
        line, op = Line(operator.line, lines[operator.line - 1]), "".join(operator.split())
        _require_shallow(statement, line)
        if op == ":=" or op in _COMPARISONS:
            if op == ":=" and not is_a(left, "NAME"):
                raise line.error("the left of := must be one new name.")
            equations = syntax.definitions if op == ":=" else syntax.constraints
            if op == ":=":
                wordings[str(left)] = _wording(text, operator.end_pos, statement.meta.end_pos)
            equations.append(Equation(line, left, op, right))
        else:
            for term in _terms(line, lines, _subjects(line, left, op, blocks), op, right):
                syntax.terms.append(term)
                if len(syntax.terms) > MAX_TERMS:
                    raise line.error(f"the model has more than {MAX_TERMS:,} terms.")
    if not syntax.terms:
        raise InputError("The model has no formula, such as f =~ x1 + x2 + x3.")
    _refuse_latent_products(syntax.terms)
    return syntax


def _wording(text: str, start: int, end: int) -> str:
    """A definition's text as lavaan prints it. The tree's `end` may leave out closing brackets."""
    closing = re.compile(r"[\s)]*").match(text, end)
    return "".join(text[start : closing.end() if closing else end].split())


def _refuse_sections(lines: list[str]) -> None:
    for number, text in enumerate(lines, 1):
        if section := re.match(rf"({'|'.join(_SECTIONS)})\s*:[^=~+*;]*(;|$)", text, re.IGNORECASE):
            raise Line(number, text).error(_SECTIONS[section[1].lower()]) from None


def _refuse_latent_products(terms: list[Term]) -> None:
    factors = {term.lhs for term in terms if term.op == "=~"}
    for line, lhs, _, rhs, _ in terms:
        for name in (lhs, rhs):
            if name not in factors and not factors.isdisjoint(name.split(":")):
                raise line.error(
                    f"latent interactions, such as {name}, are not supported. Products of observed "
                    "variables are, and MNLFA lets them moderate a factor."
                )


def require_variables(terms: list[Term], columns: Sequence[str], latent: Sequence[str]) -> None:
    """Every name in the formulas is a factor or a column, and none is both."""
    present, factors = set(columns), set(latent)
    known = present | factors
    for line, lhs, op, rhs, _ in terms:
        sides = (lhs, rhs) if rhs and op != "|" else (lhs,)
        for name in (part for side in sides for part in multiplied(side, known)):
            if name in factors and name in present:
                raise line.error(f"{name!r} is both a factor and a column of the data. Rename one.")
            if name not in factors and name not in present:
                raise line.error(
                    f"the data have no column {name!r}.{suggestion(name, [*columns, *latent])}"
                )


def _require_shallow(tree: Expression, line: Line) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in getattr(node, "children", ())]
        if not level:
            return
    raise line.error(f"it is nested more than {MAX_DEPTH} deep.")


def _added(node: Expression, line: Line) -> list[Expression]:
    if not is_a(node, "sum"):
        return [node]
    if "-" in node.children[1::2]:
        raise line.error("terms are joined by +. For a negative value, write + -1*x.")
    return node.children[::2]


def _subjects(line: Line, left: Expression, op: str, blocks: dict[str, str]) -> list[str]:
    """The names on the left of a formula. Those after `efa()` are entered in `blocks`."""
    if op == "<~":
        raise line.error("composites (<~) are not supported.")
    names = []
    for node in _added(left, line):
        *prefix, name = node.children if is_a(node, "product") else [node]
        call = prefix[0].children if prefix[1:] == ["*"] and is_a(prefix[0], "call") else []
        is_marked = op == "=~" and len(call) == 2 and call[0] == "efa" and isinstance(call[1], str)
        if not is_a(name, "NAME") or (prefix and not is_marked):
            marked = ', and efa("block")* before them,' * (op == "=~")
            raise line.error(f"only names{marked} may stand left of {op}.")
        if is_marked and blocks.setdefault(str(name), block := call[1].strip("\"'")) != block:
            raise line.error(f"{str(name)!r} is in the block {blocks[name]!r} already.")
        names.append(str(name))
    return names


def _terms(
    line: Line, lines: list[str], subjects: list[str], op: str, right: Expression
) -> Iterator[Term]:
    for lhs in subjects:
        for term in _added(right, line):
            *prefix, last = term.children if is_a(term, "product") else [term]
            place = getattr(last, "line", None) or line.number
            own = Line(place, lines[place - 1])
            modifiers = list(modifiers_of(own, prefix))
            number = float(last) if is_a(last, "NUMBER") else None
            zero: list[list[Modifier]] = [[("fixed", 0.0)]] if number == 0 else []
            if op == "~" and number in (0, 1):
                yield Term(own, lhs, "~1", "", modifiers + zero)
            elif op == "=~" and zero and not modifiers:
                yield Term(own, lhs, op, lhs, zero)
            elif is_a(last, "NAME") and last != "NA":
                yield Term(own, lhs, op, str(last), modifiers)
            else:
                raise own.error("each term must end in a variable's name, as in 0.5*x1.")
