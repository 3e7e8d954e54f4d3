"""Printed fits, plots and the HTML report. Users' names stay plain text in all of them."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import jaxfa
from jaxfa import EFA, Moments, Population, plots
from jaxfa.cli.app import app
from tests.helpers import DATA, ROOT, close, refuses, run

NAMES = ["<b>x</b>", "=1+1", "[red]", "$a_b$", r"_$\frac$", "<script>", "a&amp;b", 'q"r', "x9"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.add(text)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def odd(hs):
    return hs.set_axis(NAMES, axis=1)


def drawn_texts(axes):
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO())
    return [text for text in figure.findobj(Text) if text.get_visible()]


def test_the_printed_fit_points_out_doubtful_items():
    loadings = np.kron(np.eye(2), [[0.96], [0.96], [0.6], [0.6], [0.6], [0.6]])
    loadings[2], loadings[11] = [0.5, 0.5], [0, 0.1]
    cor = Population(loadings).cov.copy()
    cor[3, 4] = cor[4, 3] = 0.7
    fit = EFA(2).fit(Moments(cor, 1000))
    assert "Weak (no loading of 0.3 or more): 'x12'." in str(fit)
    assert "Cross-loading (two of 0.3 or more): 'x3'." in str(fit)
    assert "'x1' and 'x2'; 'x7' and 'x8'." in str(fit)
    assert "factors explain): 'x4' and 'x5'." in str(fit)
    close(fit.complexity[[0, 2]], [1, 2], 0.01)


def test_notebooks_get_the_same_table(odd):
    fit = EFA(3).fit(odd)
    page = Page(fit._repr_html_())
    assert {*NAMES, "h2", "u2", "com", f"{fit.loadings[0, 1]:.3f}"} <= page.texts
    assert not page.tags & {"b", "script"}


def test_names_are_plain_text_in_plots(odd):
    boot = jaxfa.bootstrap(EFA(3), odd, 100, seed=1)
    for axes in (
        plots.correlations(odd),
        plots.loadings(boot),
        plots.residuals(boot.fit),
        plots.path_diagram(boot.fit),
        plots.scores(odd),
    ):
        assert set(NAMES) <= {
            text.get_text() for text in drawn_texts(axes) if not text.get_parse_math()
        }
    label = f"uniquenesses[{NAMES[4]}]"
    assert label in [text.get_text() for text in drawn_texts(plots.bootstrap(boot, label))]


def test_plots_show_the_estimates(hs):
    fit, choice = EFA(3).fit(hs), jaxfa.choose_factors(hs)
    errors = fit.standard_errors()
    bars, dots = plots.loadings(errors, 0.9)[0, 1].collections
    close(dots.get_offsets()[:, 0], fit.loadings[:, 1], 0)
    close(np.array(bars.get_segments())[:, 0, 0], errors.interval(0.9)[0].loadings[:, 1], 0)
    observed, noise, kept = plots.scree(choice).lines
    close(
        [observed.get_ydata(), noise.get_ydata()], [choice.eigenvalues, choice.parallel_limits], 0
    )
    assert len(kept.get_ydata()) == 3
    close(plots.vss(choice).lines[0].get_ydata(), choice.vss1, 0)
    assert len(plots.path_diagram(fit).patches) == 10 + 3
    mixed = plots.correlations(hs.iloc[:, [0, 3, 6, 1, 4, 7, 2, 5, 8]])
    blocks = [(int(label.get_text()[1]) - 1) // 3 for label in mixed.get_yticklabels()]
    assert np.count_nonzero(np.diff(blocks)) == 2


def test_sixty_long_names_do_not_overlap():
    names = [f"I_often_feel_that_question_{i}_is_much_too_long_to_be_read" for i in range(60)]
    normal = np.random.default_rng(1).normal(size=(300, 66))
    data = pd.DataFrame(normal[:, :60] + normal[:, 60:].repeat(10, axis=1), columns=names)
    lines = (f"f{j} =~ {' + '.join(names[10 * j : 10 * j + 10])}" for j in range(6))
    fit = jaxfa.SEM("\n".join(lines)).fit(data)
    for axes in (plots.correlations(data), plots.loadings(fit)[0, 0], plots.path_diagram(fit)):
        axes.figure.draw_without_rendering()
        labels = axes.get_yticklabels() if axes.axison else axes.texts
        boxes = [text.get_window_extent() for text in labels if "often" in text.get_text()]
        assert len(boxes) == 60
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
        assert all(0 <= box.x0 < box.x1 <= axes.figure.bbox.x1 for box in boxes)


def test_plots_say_what_they_take(hs):
    fits = EFA(3).fit(np.stack([hs, hs]))
    with refuses(r"fits\[0\]"):
        plots.path_diagram(fits)
    with refuses("choose_factors"):
        plots.scree(fits[0])


def test_commands_write_reports(odd, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    odd.assign(**{"=id": "a"}).to_csv(tmp_path / "<i>.csv", index=False)
    config = f"n_replications = 20\n[population]\nloadings = [0.8, 0.7, 0.6]\nnames = {NAMES[:3]}\n"
    (tmp_path / "study.toml").write_text(config + "[vary]\nn_obs = [100, 200]")
    for arguments, n_plots, name in (
        (["fit", "<i>.csv", "--factors", 3, "--bootstrap", 50, "--save", "m.json"], 6, NAMES[0]),
        (["factors", "<i>.csv", "--max-factors", 3], 3, "<i>.csv"),
        (["study", "study.toml"], 3, f"loadings[{NAMES[0]},F1]"),
    ):
        app([*map(str, arguments), "--report", "report.html"], standalone_mode=False)
        printed = capsys.readouterr().out
        assert arguments[0] != "fit" or all(name in printed for name in NAMES)
        page = Page((tmp_path / "report.html").read_text("utf-8"))
        assert name in page.texts
        assert not page.tags & {"b", "i", "script", "link"}
        assert [source[:11] for source in page.sources] == ["data:image/"] * n_plots
    app(["score", "m.json", "<i>.csv", "--out", "s.csv"], standalone_mode=False)
    assert pd.read_csv(tmp_path / "s.csv").columns[0] == "'=id"
    with refuses("would be lost"):
        app(["factors", "<i>.csv", "--report", "<i>.csv"], standalone_mode=False)


def test_loadings_are_sorted_and_cut(hs, tmp_path):
    fit = EFA(3).fit(hs.iloc[:, [0, 3, 6, 1, 4, 7, 2, 5, 8]])
    whole, table = fit.to_frame()[["F1", "F2", "F3"]], jaxfa.loading_table(fit, cut=0.35)
    sizes = pd.DataFrame({"home": whole.abs().idxmax(axis=1), "size": -whole.abs().max(axis=1)})
    wanted = whole.loc[sizes.sort_values(["home", "size"]).index]
    pd.testing.assert_frame_equal(table.to_frame(), wanted.where(wanted.abs() >= 0.35))
    assert str(table).count(".") == table.to_frame().count().sum() + 2
    dots = plots.loadings(fit, sort=True, cut=0.35)[0, 1].collections[0]
    close(dots.get_offsets()[:, 0], table.to_frame().F2.dropna(), 0)
    with refuses("no loadings"):
        jaxfa.write_report(Moments.from_data(hs), tmp_path / "r.html", sort=True)


def overlapping(axes):
    figure = np.ravel(axes)[0].figure
    figure.draw_without_rendering()
    texts = [
        text for one in figure.axes for text in [*one.texts, *one.get_yticklabels() * one.axison]
    ]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)
    return sum(box.count_overlaps(boxes) > 1 for box in boxes)


def test_135_items_fit_a_page():
    fit = EFA(5, method="pf", rotation=None).fit(jaxfa.read_matrix(DATA / "spi.csv"))
    grid = plots.loadings(fit, sort=True, cut=0.3)
    assert not overlapping(grid) and (grid[0, 0].figure.get_size_inches() < (7.5, 10)).all()
    names = [label.get_text() for axes in grid.flat for label in axes.get_yticklabels()]
    assert names == jaxfa.loading_table(fit).labels
    assert sum(len(axes.texts) for axes in grid.flat) == (abs(fit.loadings) >= 0.3).sum()


def test_a_bifactor_diagram_keeps_subscales_together(hs, tmp_path):
    syntax = "g =~ x1 + x4 + x7 + x2 + x5 + x8 + x3 + x6 + x9\nt =~ x4 + x5 + x6\ns =~ x7 + x8 + x9"
    fit = jaxfa.SEM(f"{syntax}\ng ~~ 0*t + 0*s\nt ~~ 0*s\nx7 ~~ x4", std_lv=True).fit(hs)
    axes = plots.path_diagram(fit)
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert sorted(hs, key=lambda name: places[name][1]) == list(hs)
    assert places["g"][0] < places["x1"][0] < places["t"][0] and not overlapping(axes)
    rows = fit.parameters().query("op == '=~' and lhs == 't'")
    bars = plots.loadings(fit)[0, 1].collections[0].get_segments()
    close(np.array(bars)[:, 0, 0], rows.std_all - 1.959964 * rows.std_se, 1e-6)
    jaxfa.write_report(fit, tmp_path / "r.html", sort=True, cut=0.3)
    assert (
        "Loadings below 0.3 in size are not shown."
        in Page((tmp_path / "r.html").read_text("utf-8")).texts
    )


def test_commands_sort_and_cut(hs):
    model = ROOT / "configs" / "three-abilities.lav"
    for given, fit in (
        (["fit", "--factors", 3, "--columns", "x1:x9"], EFA(3).fit(hs)),
        (["sem", "--model", model], jaxfa.SEM(model.read_text()).fit(hs)),
    ):
        printed = run(*given, jaxfa.datasets.HOLZINGER_SWINEFORD, "--sort", "--cut", 0.3).stdout
        assert all(line in printed for line in str(jaxfa.loading_table(fit)).splitlines())
