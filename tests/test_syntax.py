"""The model syntax: what it means, and that anything else is refused by its line."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jaxfa import SEM, InputError
from jaxfa.data.syntax.expressions import evaluate
from jaxfa.data.syntax.parser import parse, written
from tests.helpers import refuses

ONE = "f =~ x1 + x2 + x3"


def table(syntax, **options):
    structure = SEM(syntax, **options).structure({"g": (1, 2)})
    return [(row.name, row.fixed, row.label, row.start) for rows in structure.table for row in rows]


@pytest.mark.parametrize(
    "spelling",
    [
        "f=~x1+x2+x3",
        "\n\n# a comment, with + and =~\nf =~ x1 + ! another\n  x2 + x3;;",
        "f =~ x1\n\n + x2 # more\n + x3\n",
        "f =~ x1; f =~ x2\r\nf =~ x3",
        "f = ~ x1 + `x2` + x3 # `",
        "f\t=\u02dc\u00a0x1 + x2 + x3",
    ],
)
def test_spellings(spelling):
    assert table(spelling) == table(ONE)


def test_modifiers():
    rows = table("f =~ NA*x1 + a*x1 + (-.5)*x2 + start(2)*b*x3 + 1e-1?x4 + label('c')*x5; x1 ~ 0")
    assert rows[:6] == [
        ("f=~x1", None, "a", None),
        ("f=~x2", -0.5, None, None),
        ("f=~x3", None, "b", 2),
        ("f=~x4", None, None, 0.1),
        ("f=~x5", None, "c", None),
        ("x1~1", 0, None, None),
    ]
    by_group = [row for row in table("f =~ x1 + c(a, 2)*x2 + x3", group="g") if row[0] == "f=~x2"]
    assert by_group == [("f=~x2", None, "a", None), ("f=~x2", 2, None, None)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("g = x4", "'=' is not expected"),
        ("g =~ x4 +", "incomplete"),
        ("g =~ x4 x5", "'x5' is not expected"),
        ("g =~ x4 - x5", "joined by"),
        ("g <~ x4 + x5", "composites"),
        ("level: 1", "multilevel models"),
        ("Level: within\n g =~ x4", "multilevel models"),
        ("x1 ~ rv('s')*x4", "multilevel models"),
        ("class: 1", "mixture models"),
        ("group: boys", "give group="),
        ("g =~ prior('normal(0,1)')*x4", "Bayesian models"),
        ("y ~ f:x4", "latent interactions"),
        ("efa('a')*g ~ x4", "only names"),
        ("2*g =~ x4", "only names"),
        ("efa('a')*g + efa('b')*g =~ x4", "in the block 'a' already"),
        ("g =~ equal('f=~x9')*x4", "no parameter f=~x9"),
        ("g =~ (2*a)*x4", "takes only numbers"),
        ("g =~ log(0)*x4", "too large, or no number"),
        ("g =~ 1/x4", "divisor"),
        ("g =~ rep(1, 1e9)*x4", "number of groups"),
        ("g =~ x4*2", "end in a variable"),
        ("g =~ 1*x4 + 2*x4", "conflicting modifiers for g=~x4: 1.0 and 2.0"),
        ("g =~ NA*x4 + 2*x4", "conflicting modifiers"),
        ("g =~ 1*a*x4 + 2*a*x5", "fixed at different values"),
        ("x2 ~ f", "stated twice"),
        ("g =~ c(1, 2)*x4", "there are no groups"),
        ("x1 ~ x1", "its own cause"),
        ("x1 | t1", "only to ordered items"),
        ("d := 2*nope", "'nope' is no label"),
        ("x1 ~~ a*x2; a := 1", "already a label"),
        ("x1 ~~ a*x2; d := system(a)", r"system\(\) is not supported"),
        ("x1 ~~ a*x2; a == 1/0", "not finite"),
        ("x1 ~~ a*x2; a == 1; a == 2", "contradicts"),
        ("x1 ~~ a*x2; a > 1; a < 0", "no value satisfies"),
        ("d := " + "-(" * 500 + "1" + ")" * 500, "nested more than"),
    ],
)
def test_errors_cite_the_line(line, message):
    with refuses(f"line 3 .*{message}"):
        SEM(f"{ONE}\n\n{line}")


def test_modifiers_may_be_calculated():
    rows = table("f =~ x1 + 1/4*x2 + (2**-1 + 1)*x3 + start(sqrt(4))*a*x4 + -pi/2*x5")
    assert [row[1:] for row in rows[1:5]] == [
        (0.25, None, None),
        (1.5, None, None),
        (None, "a", 2),
        (-np.pi / 2, None, None),
    ]


@given(st.text(min_size=1, max_size=8).filter(lambda name: "`" not in name and name.isprintable()))
def test_any_name_can_be_written(name):
    assume(name != "NA" and "F" not in name.split(":"))
    assert parse(f"F =~ {written(name)} # `why`").terms[0].rhs == name


def test_limits():
    with refuses("limit of 200,000"):
        SEM(" " * 300_000)
    with refuses("more than 20,000 terms"):
        SEM(" ~ ".join(" + ".join(f"{side}{i}" for i in range(1000)) for side in "yx"))
    with refuses("no formula"):
        SEM("# nothing")


def test_an_unknown_variable_gets_a_suggestion(hs):
    with refuses("line 2.*'X5'.*Did you mean 'x5'"):
        SEM(f"{ONE}\n + X5").fit(hs)


TOKENS = (
    "f g x1 x2 a b NA c( start( lower( sqrt( ( ) , + - * / ^ ? 1 0 .5 1e999 "
    "efa( equal( rep( 'f=~x2' pnorm( : ` ** =~ ~ ~~ ~*~ | := == < > ; ' #"
).split()


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from([*TOKENS, "\n"]), max_size=9).map(" ".join) | st.text(max_size=20),
    st.sampled_from(["", "x1 ~~ ", "d := ", "a == "]),
)
def test_anything_is_a_model_or_an_input_error(text, start):
    try:
        structure = SEM(f"f =~ x1 + a*x2 + b*x3\n{start}{text}").structure({})
    except InputError as error:
        assert "line" in str(error)
    else:
        assert np.isfinite(structure.offset).all()
        assert structure.defined(structure.offset + 1).shape == (len(structure.syntax.definitions),)


NAMES = st.from_regex(r"[a-zé][a-zA-Z0-9_.]{0,5}", fullmatch=True)


@given(
    st.lists(
        st.tuples(NAMES, st.floats(-9, 9)), min_size=1, max_size=6, unique_by=lambda pair: pair[0]
    ),
    st.sampled_from(["+", " + ", " +\n", "\n\t+ "]),
)
def test_formulas_read_back(pairs, joint):
    terms = parse("F =~ " + joint.join(f"{value!r}*{name}" for name, value in pairs)).terms
    assert [(term.rhs, term.modifiers[0][0][1]) for term in terms] == pairs


ARITHMETIC = st.recursive(
    st.sampled_from([("a", 0.7), ("b", 1.9), ("2", 2.0)]),
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner).map(
        lambda x: (
            f"({x[0][0]}){x[1]}({x[2][0]})",
            {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}[x[1]](
                x[0][1], x[2][1] or np.nan
            )
            if x[2][1]
            else np.nan,
        )
    ),
    max_leaves=8,
)


@given(ARITHMETIC)
def test_arithmetic_keeps_its_value_and_its_wording(pair):
    text, value = pair
    syntax = parse(f"{ONE}; d := {text.replace(')', ' )')} # why")
    ((line, _, _, expression),) = syntax.definitions
    assert syntax.wordings == {"d": text}
    with np.errstate(all="ignore"):
        found = evaluate(expression, {"a": 0.7, "b": 1.9}, line)
    assert np.isnan(value) or found == pytest.approx(value)


def test_precedence():
    (definition,) = parse(f"{ONE}; d := -2^2 + 8/2/2*3 - 2^-1 + 2^3^0").definitions
    assert evaluate(definition.right, {}, definition.line) == -4 + 6 - 0.5 + 2
