"""Whether a new predictor may replace the published one."""

from dataclasses import replace

import numpy as np
import pytest

from pgmiss.core.panel import Panel, Variable
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.scoring import HeldOut
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare

NUMBER, YES_OR_NO = Target("y"), Target("y", "80")
VISITS, OLD = 4, 150 * 4


def visits(subjects):
    """A weight `y` that follows `x`. A larger panel begins with a smaller one."""
    x, noise = np.random.default_rng(0).normal(size=(subjects * VISITS, 2)).T
    starts, time = np.arange(subjects + 1) * VISITS, np.arange(len(x)) % VISITS * 1.0
    ids = np.array([f"{n:03d}" for n in range(subjects)], object)
    values = np.array([x, 80 + 10 * x + 5 * noise])
    return Panel((Variable("x"), Variable("y")), values, time, starts, ids)


def fitted(panel, target, incumbent=None, name="logistic"):
    incumbent = incumbent and OutcomeModel.from_bytes(incumbent.model.to_bytes())
    return train(prepare(panel, target, name, {}), incumbent)


def changed(panel, line, change):
    values = panel.values.copy()
    values[line] = change(values[line])
    return panel.with_values(values)


def shuffled(values, share=1.0):
    random = np.random.default_rng(1)
    return np.where(random.random(len(values)) < share, random.permutation(values), values)


def with_outliers(values):
    return np.where(np.random.default_rng(1).random(len(values)) < 0.03, 999, values)


def test_skill_and_its_error_match_a_naive_version():
    random = np.random.default_rng(0)
    owners = np.arange(600) // 3
    truth = random.normal(size=200)[owners] + random.normal(size=600) / 2
    values = truth / 2 + random.normal(size=200)[owners] / 2
    guesses = HeldOut(truth[:, None], values[:, None], np.ones(600), owners, np.arange(600))

    def explained(rows):
        return 1 - np.mean((values - truth)[rows] ** 2) / truth[rows].var()

    resampled = [explained(3 * random.choice(200, (200, 1)) + [0, 1, 2]) for _ in range(2000)]
    assert guesses.skill.value == pytest.approx(explained(slice(None)))
    assert guesses.skill.standard_error == pytest.approx(np.std(resampled), rel=0.1)


@pytest.mark.parametrize("subjects", [150, 152, 300], ids=["no new", "few new", "many new"])
@pytest.mark.parametrize(
    ("target", "line", "corrupt"),
    [
        (NUMBER, 1, with_outliers),
        (NUMBER, 0, shuffled),
        (YES_OR_NO, 1, shuffled),
        (YES_OR_NO, 1, lambda values: shuffled(values, 0.5)),
    ],
    ids=["999 in the outcome", "an input shuffled", "outcomes shuffled", "half shuffled"],
)
def test_corrupt_rows_do_not_replace_the_published_predictor(subjects, target, line, corrupt):
    published, now = fitted(visits(150), target), visits(subjects)
    assert fitted(now, target, published).verdict.publish
    assert not fitted(changed(now, line, corrupt), target, published).verdict.publish


def test_corrected_rows_a_new_unit_and_a_new_relationship_are_learned():
    panel = visits(150)
    assert fitted(panel, NUMBER, fitted(changed(panel, 1, with_outliers), NUMBER)).verdict.publish
    published = fitted(panel, NUMBER)
    assert fitted(changed(panel, 1, lambda kg: kg * 2.2), NUMBER, published).verdict.publish
    turned = changed(visits(2000), 0, lambda x: np.where(np.arange(len(x)) < OLD, x, -x))
    assert fitted(turned, NUMBER, published).verdict.publish


def test_the_published_predictor_itself_is_run_on_new_outcomes():
    published, now = fitted(visits(150), NUMBER), visits(160)
    published.model.learned["shift"] += 1
    error = np.mean((published.model.predict(now).columns["value"] - now.values[1])[OLD:] ** 2)
    assert f"against {error:.3g}, on 40 outcomes" in fitted(now, NUMBER, published).verdict.reason


def test_a_new_level_or_variable_does_not_skip_the_comparison():
    def in_levels(panel, codes):
        return panel.with_variable(Variable("y", "categorical", ("a", "b", "c")), codes * 1.0)

    words, before, now = Target("y", in_words=True), visits(150), visits(200)
    published = fitted(in_levels(before, 2 * (before.values[1] > 80)), words)
    codes = np.where(np.arange(len(now)) % 50, 2 * (now.values[1] > 80), 1)
    now = now.with_variable(Variable("z"), now.time)
    assert "neither saw" in fitted(in_levels(now, codes), words, published).verdict.reason
    assert not fitted(in_levels(now, shuffled(codes)), words, published).verdict.publish


def test_a_worse_predictor_may_be_chosen_and_the_message_says_so():
    verdict = fitted(visits(160), NUMBER, fitted(visits(150), NUMBER), "last").verdict
    assert verdict.publish
    assert "It is worse than the published predictor" in verdict.reason


def test_a_blend_that_fails_forward_in_time_gives_way_to_the_last_answer():
    panel = visits(100)
    # The input tells the outcome at first, and stops doing so at the last visit.
    level = np.repeat(np.random.default_rng(1).normal(size=100), VISITS) + panel.values[0] / 3
    x = np.where(panel.time < 3, panel.values[0], -3 * panel.values[0])
    trained = train(
        prepare(replace(panel, values=np.array([x, level])), NUMBER, "auto", {"epochs": 1})
    )
    assert "the blend is worse" in trained.fallback
    assert trained.model.summary()["blend"] == {"last": 1}
    errors = {(s.method, s.validation): s.value for s in trained.scores if s.metric == "rmse"}
    assert errors["auto", "forward in time"] == errors["last", "forward in time"]
