"""The pictures hold the right numbers, in the right places."""

import io
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import arrayflows as af
from arrayflows import plot
from arrayflows.frames import with_fitted_names

plt = pytest.importorskip("matplotlib.pyplot")
MouseEvent = pytest.importorskip("matplotlib.backend_bases").MouseEvent
plt.switch_backend("agg")

TABLE = np.random.default_rng(0).normal([0, 10, 100], 1, size=(200, 3))


@pytest.fixture(autouse=True)
def no_figures_left():
    yield
    plt.close("all")


def test_matplotlib_is_needed_only_to_draw():
    script = (
        "import sys, arrayflows as af; assert 'matplotlib' not in sys.modules;"
        "sys.modules['matplotlib'] = None; af.plot.corner([[0, 1]])"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install "arrayflows[plot]"' in run.stderr.splitlines()[-1]


def test_corner_puts_each_pair_in_its_panel(backend):
    given = plt.subplots(2, 2)[1]
    data = backend.asarray(np.vstack([TABLE, [np.nan] * 3]))
    assert (
        plot.corner(data, names=["a", "b", "c"], columns=[0, "c"], axes=given) is given
    )
    points = given[1, 0].collections[0].get_offsets()
    np.testing.assert_allclose(points, TABLE[:, [0, 2]], rtol=1e-6)
    assert (given[1, 0].get_xlabel(), given[1, 0].get_ylabel()) == ("a", "c")
    heights, edges, _ = given[1, 1].patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=0.011)


def test_corner_matches_frames_by_name():
    frame = pytest.importorskip("pandas").DataFrame(TABLE, columns=["a", "b", "c"])
    axes = plot.corner(frame[["a", "b"]], frame[["b", "c", "a"]])
    np.testing.assert_array_equal(axes[1, 0].collections[1].get_offsets(), TABLE[:, :2])
    assert axes[1, 0].get_ylabel() == "b"


@pytest.mark.parametrize("parse_math", [True, False])
@pytest.mark.parametrize("name", ["$_in to $_out", "$ per $", r"a\$b$$", "$"])
def test_names_from_data_show_as_they_are(name, parse_math):
    frame = pytest.importorskip("pandas").DataFrame({name: TABLE[:, 0]})
    normal = with_fitted_names(af.Normal(), (name,), None)
    with plt.rc_context({"text.parse_math": parse_math, "svg.fonttype": "none"}):
        for ax in plot.corner(frame, columns=name)[0, 0], plot.density(normal):
            ax.figure.savefig(svg := io.StringIO(), format="svg")
            assert f">{name}</text>" in svg.getvalue()


def test_names_from_data_are_escaped_for_tex_and_given_ones_are_not():
    normal = with_fitted_names(af.Normal(), ("a_1 in %",), None)
    with plt.rc_context({"text.usetex": True}):
        assert plot.density(normal).get_xlabel() == r"a\_1 in \%"
    assert plot.density(normal, names=[r"$\mu$"]).get_xlabel() == r"$\mu$"


def test_histograms_leave_a_shared_row_its_scale_and_ticks():
    given = plt.subplots(2, 2, sharex="col", sharey="row")[1]
    plot.corner(TABLE[:, :2], TABLE[:, :2], labels=("a", "b"), axes=given)
    assert 10 in given[1, 0].get_yticks()
    drawn = [ax for ax in given[0, 0].figure.axes if ax.patches]
    assert [ax.get_ylim()[1] < 1 for ax in drawn] == [True, True]
    assert [text.get_text() for text in given[0, 1].get_legend().texts] == ["a", "b"]


def test_contours_hold_the_stated_mass():
    axes = plot.corner(TABLE[:, :2], af.Normal([0.0, 10.0], [1.0, 2.0]))
    axes[0, 0].figure.canvas.draw()
    paths = axes[1, 0].collections[-1].get_paths()
    radii = [np.hypot(*((p.vertices - [0, 10]) / [1, 2]).T).mean() for p in paths]
    np.testing.assert_allclose(stats.chi(2).cdf(radii), [0.95, 0.8, 0.5], atol=0.015)


def test_corner_takes_one_column_a_constant_and_an_outlier():
    assert plot.corner(np.ones(5), np.ones(5)).shape == (1, 1)
    axes = plot.corner(np.append(np.linspace(0, 1, 1000), 1e9))
    assert axes[0, 0].get_xlim()[1] < 2


def test_density_of_one_number(backend):
    given = plt.subplots()[1]
    assert plot.density(af.Normal((), ()), limits=(-3, 3), ax=given) is given
    x, y = given.lines[0].get_data()
    np.testing.assert_allclose(y, stats.norm.pdf(x), rtol=1e-5)


def test_density_of_two_numbers_is_the_right_way_up():
    normal = af.Normal([1.0, -2.0], [0.5, 1.0])
    image = plot.density(normal, limits=[(0, 4), (-4, 4)], resolution=4).images[0]
    across, up = (
        stats.norm(1, 0.5).pdf([0.5, 1.5, 2.5, 3.5]),
        stats.norm(-2).pdf([-3, -1, 1, 3]),
    )
    np.testing.assert_allclose(image.get_array(), np.outer(up, across))
    assert (image.origin, list(image.get_extent())) == ("lower", [0, 4, -4, 4])


def shown_at(ax, x, y):
    """The value that matplotlib shows at a point of the axes."""
    ax.figure.canvas.draw()
    event = MouseEvent("", ax.figure.canvas, *ax.transData.transform((x, y)))
    return ax.images[0].get_cursor_data(event)


@pytest.mark.parametrize("origin", ["lower", "upper"])
def test_no_origin_turns_a_picture_over(origin):
    normal = af.Normal([1.0, -1.0], 1.0)
    ax = plot.density(normal, limits=(-2, 2), resolution=2, origin=origin)
    assert shown_at(ax, 1, -1) == pytest.approx(1 / (2 * np.pi))
    with plt.rc_context({"image.origin": origin, "image.aspect": "auto"}):
        ax = plot.images([[[1.0], [0.0]]])
    assert (ax.yaxis_inverted(), ax.get_aspect()) == (True, 1)


def test_a_single_epoch_has_a_whole_number():
    assert not (plot.history(af.History((3.0,))).get_xticks() % 1).any()


def test_density_finds_the_mass_of_a_conditional_flow():
    flow = af.NICE(2, context=3, layers=1, hidden=(4,))
    image = plot.density(flow, [1.0, 2.0, 3.0], resolution=40).images[0]
    left, right, low, high = image.get_extent()
    mass = image.get_array().mean() * (right - left) * (high - low)
    assert mass == pytest.approx(1, abs=0.01)


def test_history_of_both_kinds():
    ax = plot.history(af.History((3.0, 2.0), (2.5, 2.6), best_epoch=1))
    train, held_out, best = ax.lines
    assert train.get_xydata().tolist() == [[1, 3], [2, 2]]
    assert (list(held_out.get_ydata()), best.get_xdata()[0]) == ([2.5, 2.6], 1)
    _, history = af.fit_variational(
        af.Normal(), lambda x: -(x**2), steps=2, progress=False
    )
    elbo, evidence = plot.history(history).lines
    assert elbo.get_ydata()[0] == -history.train[0]
    assert evidence.get_ydata()[0] == history.log_evidence


def test_bijection_as_a_curve_and_as_a_grid():
    x, y = plot.bijection(af.Tanh()).lines[0].get_data()
    np.testing.assert_allclose(y, np.tanh(x))
    ax = plot.bijection(af.Shift([10.0, 20.0]), limits=(0, 1), lines=3)
    for axis, family in enumerate(ax.lines):
        paths = family.get_xydata().reshape(3, -1, 2)[:, :-1] - [10, 20]
        assert np.allclose(paths[..., axis], [[0], [0.5], [1]])
        assert np.allclose(paths[:, [0, -1], 1 - axis], [0, 1])


def test_images_are_laid_out_by_rows(backend):
    pixels = np.arange(3 * 2 * 4 * 3, dtype=np.uint8).reshape(3, 2, 4, 3)
    sheet = plot.images(backend.asarray(pixels), columns=2).images[0].get_array()
    np.testing.assert_allclose(sheet[:2, 5:, :3], pixels[1] / 255)
    np.testing.assert_allclose(sheet[3:, :4, :3], pixels[2] / 255)
    assert not sheet[3:, 5:, 3].any()


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot.corner(TABLE, TABLE[:, :2]), ValueError, "samples has 2"),
        (lambda: plot.corner(TABLE, names=["a"]), ValueError, "3 labels"),
        (lambda: plot.corner(TABLE, columns=["z"]), ValueError, "'z'"),
        (lambda: plot.corner(TABLE.T), ValueError, "columns="),
        (lambda: plot.corner(TABLE, axes=[None]), ValueError, r"\(3, 3\)"),
        (lambda: plot.corner(TABLE[:, 0], axes=1), TypeError, "hold matplotlib Axes"),
        (lambda: plot.corner(TABLE, limits=(1, 0)), ValueError, "limits"),
        (lambda: plot.corner(TABLE * np.nan), ValueError, "finite"),
        (lambda: plot.density(af.Normal((3,))), ValueError, "one or two"),
        (lambda: plot.density(af.Normal(), ax=1), TypeError, "ax must"),
        (lambda: plot.history([1.0]), TypeError, "second result"),
        (lambda: plot.bijection(af.Normal()), TypeError, "flow.bijection"),
        (lambda: plot.bijection(af.Shift((3,))), ValueError, "neither"),
        (lambda: plot.images(np.zeros((2, 3, 8, 8))), ValueError, "channels"),
    ],
)
def test_mistakes_are_named(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
