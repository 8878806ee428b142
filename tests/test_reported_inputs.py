"""Inputs that users of neighbouring tools have reported, in every family that they can reach.

The rest of them are beside their like: units, impossible times, response codes and labels in test_inputs.py; a fast
guess in test_posteriors.py; time-outs in test_designs.py; tails in test_normal.py and test_consensus_density.py; unused
categories, empty people and reversed items of questionnaires in test_threshold_inputs.py; switched labels in
test_consensus_fits.py; pointwise memory in test_comparison.py.
"""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from ratings_oracle import questionnaire
from support import build, panel, race_trials, shared_file, study

import lnr_jax
from lnr_jax import Consensus, InputError, Race, Thresholds
from lnr_jax.inference.sites import is_latent

ANSWERS = questionnaire(np.random.default_rng(0), 40, [[-1.6, -0.4, 0.4, 1.5]] * 6)
WORDS = ["Never", "Rarely", "Sometimes", "Often", "Always"]
RATED = pytest.mark.parametrize("model", [Thresholds(), Consensus(difficulty="fixed")], ids=lambda model: model.family)


def at_the_start(model, table, transform=lambda function: function, **data):
    """The log-density at values that follow the data, whatever their order and labels."""
    found = study(model, table, **({} if model.family == "race" else {"scale": [1, 5]}) | data).model()
    start = {name: np.asarray(x, float) for name, x in found.start.items()}

    def total(start):
        def value(site):
            return None if not is_latent(site) else start[site["name"]] if site["name"] in start else site["fn"].mean

        return log_density(handlers.substitute(found.program, substitute_fn=value), (found.data,), {}, {})[0]

    return jax.device_get(jax.jit(transform(total))(start))


def codes(model, answers, **data):
    found = study(model, answers, **{"scale": [1, 5]} | data).model()
    return [found.data, found.start]


@pytest.mark.parametrize("seed", range(2))
def test_row_order_labels_and_units_do_not_change_a_races_log_density(x64, seed):
    rng = np.random.default_rng(seed)
    trials = race_trials(rng, people=rng.integers(3, 7), each=60).sample(frac=0.9, random_state=seed)
    trials = trials.assign(item=rng.integers(50, size=len(trials)), rt=trials.rt.mask(trials.rt > 1.1))
    model = Race(mu="0 + accumulator + match:condition + contrast + (1 | person) + (1 | item)")
    ids, sides = rng.permutation(["1", "2", "21", "007", "NA", "=1+1"]), {"left": 9.0, "right": 3.0}
    changed = trials.sample(frac=1, random_state=seed + 1).replace({"response": sides, "stimulus": sides})
    changed = changed.assign(
        person=ids[changed.person.str[1].astype(int) - 1], item=rng.permutation(50)[changed.item], rt=1000 * changed.rt,
        condition=changed.condition.map({"easy": "z", "hard": "nan"}),
    )  # fmt: skip
    first = at_the_start(model, trials, timeout="missing(rt)", deadline=1.1, window=[0.4, None])
    second = at_the_start(model, changed, timeout="missing(rt)", deadline=1100, window=[400, None], time_unit="ms")
    assert first == pytest.approx(second, abs=1e-3)


@RATED
@pytest.mark.parametrize("seed", range(2))
def test_row_order_labels_and_layout_do_not_change_the_ratings_log_density(x64, model, seed):
    rng = np.random.default_rng(seed)
    answers = ANSWERS.mask(rng.random(ANSWERS.shape) < 0.1)
    long = answers.set_axis(rng.permutation([*"uvwxyz"]), axis=1).assign(id=rng.permutation(40)).melt("id")
    long = long.assign(value=long.value.map(dict(enumerate(WORDS, 1)))).sample(frac=1, random_state=seed)
    first, data = at_the_start(model, answers), {"person": "id", "item": "variable", "response": "value"}
    assert first == pytest.approx(at_the_start(model, long, scale=WORDS, **data), abs=1e-3)


@RATED
@pytest.mark.parametrize(("answers", "scale"), [(ANSWERS - 1, [0, 4]), (ANSWERS - 3.0, [-2, 2])])
def test_codes_from_zero(model, answers, scale):
    jax.tree.map(np.testing.assert_array_equal, codes(model, answers, scale=scale), codes(model, ANSWERS))


@RATED
def test_missing_codes_are_refused_unless_declared(model):
    coded, blank = ANSWERS.copy(), ANSWERS.astype(float)
    coded.loc[:2, "q2"], blank.loc[:2, "q2"] = [99, 0, -99], np.nan
    with pytest.raises(InputError, match=r"row 1 \(and 2 more\): '99' in column 'q2'.*data.missing"):
        codes(model, coded)
    jax.tree.map(np.testing.assert_array_equal, codes(model, coded, missing=[99, 0, -99]), codes(model, blank))


@RATED
def test_an_id_is_not_read_as_an_item(model):
    with pytest.raises(InputError, match=r"column 'id'.*data\.person"):
        codes(model, ANSWERS.assign(id=range(1, 41)))


def test_a_masked_rating_adds_nothing_to_a_consensus():
    def total(truth, response):
        return lnr_jax.consensus.log_prob(np.array(response), truth, np.array([-1.0, 1.0]), 2.0).sum()

    assert jax.value_and_grad(total)(0.3, [0, np.nan, 2]) == jax.value_and_grad(total)(0.3, [0, 2])


@RATED
def test_a_person_with_1400_items_and_a_blank_has_finite_derivatives(x64, model):
    answers = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (5, 1400))).add_prefix("q")
    answers.iloc[0], answers.iloc[1] = 1, 5
    value, gradient = at_the_start(model, answers.mask(np.eye(5, 1400, 2, bool)), jax.value_and_grad)
    assert value < -1400
    assert all(np.isfinite(x).all() for x in (value, *gradient.values()))


def test_constant_people_are_judged_before_reverse_keys_and_can_be_excluded():
    answers = ANSWERS.assign(q2=6 - ANSWERS.q2)
    answers.iloc[4], answers.iloc[7] = 2, [2, 4, 2, 2, 2, 2]
    data = {"scale": [1, 5], "reverse": "q2"}
    assert list(np.flatnonzero(panel(answers, **data).constant)) == [4]
    fit = lnr_jax.fit(Thresholds(variant="grm"), answers, data=data | {"exclude_constant": True}, progress=False)
    people = fit.tables()["person"]
    assert fit.run["data"]["left_out"] == {"one answer throughout": 1}
    assert list(people.index[people.constant == 1]) == list(people.index[people.trait.isna()]) == ["5"]


def test_a_consensus_takes_empty_and_constant_rows_unused_categories_and_active_text(tmp_path):
    answers = ANSWERS[:12].astype(object).rename(columns={"q1": "<b>x</b>", "q2": "=1+1", "q3": "NA"}).assign(q6=3)
    answers.iloc[2], answers.iloc[5] = None, 3
    answers.replace(1, 2).to_csv(file := tmp_path / "panel.csv", index=False)
    with pytest.warns(lnr_jax.ConvergenceWarning):
        fit = lnr_jax.fit(
            Consensus(difficulty="fixed"), file, data={"scale": [1, 5]}, inference={"warmup": 50, "draws": 30}
        )
    fit.save(out := tmp_path / "out")
    people, items = (pd.read_csv(out / f"per_{x}.csv", index_col=0, keep_default_na=False) for x in ("person", "item"))
    assert list(people.index) == list(range(1, 13))
    assert (people.ratings[3], people.competence[3], people.constant[6]) == (0, "", 1)
    assert list(items.index[:3]) == ["<b>x</b>", "'=1+1", "NA"]
    assert items.answer["q6"] == 3
    assert np.isfinite(fit.summary().estimate.filter(like="threshold[")).sum() == 4
    assert "rest on the prior: 1" in (page := (out / "report.html").read_text())
    assert "<b>x" not in page


def test_aliased_terms_and_a_stray_response_in_real_data_are_named():
    file, data = shared_file("data/speed_acc.csv"), {"person": "id", "stimulus": "stim_cat"}
    with pytest.raises(InputError, match=r"\(and 5 more\): 'error' in column 'response'"):
        build(file, data=data)
    data["exclude"] = "response == 'error'"
    with pytest.raises(InputError, match=r"frequency is aliased with .*stim_cat.* Remove"):
        build(file, data=data, mu="stim_cat * frequency")
    assert "Predictor block: number from 1 to 20" in study(Race(mu="block"), file, **data).audit()
    assert "Predictor block: factor with 20" in str(study(Race(mu="block"), file, factors="block", **data).audit())


def test_aliased_covariates_of_a_questionnaire_are_named():
    answers = ANSWERS.assign(school=np.arange(40) % 4, town=np.arange(40) % 2)
    with pytest.raises(InputError, match="town is aliased"):
        codes(Thresholds(trait="school + town"), answers, factors=["school", "town"])


def test_a_person_with_no_errors_fits_and_is_named():
    trials = race_trials(np.random.default_rng(0), people=6, each=63)
    trials["response"] = trials.response.mask(trials.person == "p2", trials.stimulus)
    fit = lnr_jax.fit(Race(mu="match + (match | person)", contaminants=False), trials, progress=False)
    assert fit.converged
    assert fit.run["rest_on_priors"] == ["mu_Intercept|person[p2]", "mu_match|person[p2]"]
    assert "rest on the prior" in (page := fit.report())
    assert "People with no errors: p2" in page


def test_a_median_is_not_called_a_mean():
    values = {"log_shift_Intercept": -1.6, "sd_log_shift_Intercept|person": 0.5}
    design = {"crossed": {"person": 3, "stimulus": ["a", "b"]}, "repeats": 5, "parameters": values}
    _, truth = lnr_jax.simulate(Race(), data={"simulate": design})
    assert [truth["shift_median"], truth["shift_mean"]] == pytest.approx([0.202, 0.229], abs=5e-4)
