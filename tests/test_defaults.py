"""The default formulas, which follow what the data can tell apart."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from ratings_oracle import questionnaire
from support import ROOT, assert_same_moments, at_a_prior_draw, build, moments, race_trials, study, z_limit

import lnr_jax
from lnr_jax import Race, Thresholds

FULL = "1 + match + (1 + match || person)"
STEPS = [[-1.6, -0.4, 0.4, 1.5]]


def made(people=4, each=200):
    return race_trials(np.random.default_rng(0), people, each)


@pytest.mark.parametrize(
    ("trials", "options", "sigma"),
    [
        (made(), {}, FULL),
        (made(), {"mu": "match * condition + contrast"}, "1 + match + condition + (1 + match || person)"),
        (made().eval("c = 0.5 - (condition == 'hard')"), {"mu": "match:c"}, "1 + match + c + (1 + match || person)"),
        (made().eval("c = condition"), {"mu": "c + match:condition"}, "1 + match + c + (1 + match || person)"),
        (made(each=40), {}, "1 + match + (1 | person)"),
        (made(people=40, each=10), {}, "1 + match"),
        (made(people=1), {}, "1 + match"),
        (made().assign(response=lambda x: x.stimulus), {}, "1 + (1 | person)"),
        (made().drop(columns="stimulus"), {"mu": "accumulator"}, "1 + (1 | person)"),
        (made().assign(match=1), {"mu": "accumulator"}, "1 + match(stimulus) + (1 + match(stimulus) || person)"),
        (made(), {"priors": {"sigma": "half_normal(1)"}}, "1"),
    ],
)  # fmt: skip
def test_the_default_sigma_has_what_the_data_can_tell_apart(trials, options, sigma):
    assert build(trials, **options).formulas["sigma"] == sigma


def test_people_who_anticipate_are_named_and_keep_the_populations_sigma(x64):
    trials = made().assign(rt=lambda x: x.rt.mask(x.index < 20, 0.05))
    assert any("before they can have seen the stimulus: p1." in line for line in study(Race(), trials).audit())
    assert build(trials, sigma=FULL).options.usual_sigma == []
    race = build(trials)
    reported = at_a_prior_draw(race)[1]
    parameters, _ = jax.jit(lambda arrays: handlers.seed(race.program.sample_parameters, 3)(arrays))(race.arrays)
    first = race.by_row(parameters).sigma[int(trials.stimulus[0] == "right")][0]
    assert first == pytest.approx(reported["sigma_median[1]"]) == reported["sigma[p1, 1]"] != reported["sigma[p2, 1]"]
    with pytest.raises(lnr_jax.InputError, match="no person 'p9'"):
        build(trials, usual_sigma=["p9"])


def test_two_stimuli_may_differ_by_default_but_not_in_a_simulation_that_does_not_ask_for_it():
    assert " + stimulus + " in build(made()).formulas["mu"]
    design = {"crossed": {"person": 3, "stimulus": ["l", "r"]}, "repeats": 40, "parameters": {"sigma": 0.5}}
    truth = lnr_jax.simulate(Race(), data={"simulate": design})[1]
    assert truth["sigma"] == 0.5 and truth["mu_stimulus[r]"] == 0


def test_one_site_for_a_persons_effects_is_the_same_model(x64):
    separate, joint = build(made()), study(Race(), made()).model()
    trace = handlers.trace(handlers.seed(joint.program, 0)).get_trace(joint.data)
    values = {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}
    assert joint.skewed in values and joint.skewed not in separate.model.start
    ours = log_density(joint.program, (joint.data,), {}, values)[0]
    assert ours == pytest.approx(float(log_density(separate.program, (separate.arrays,), {}, values)[0]), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("ar1", "method"), [(False, "gibbs"), (False, "nuts"), (False, "numpyro"), (True, "gibbs")])
def test_every_engine_finds_the_same_posterior_for_the_default_race(ar1, method):
    trials = made(people=6, each=200).assign(trial=np.tile(np.arange(200), 6))
    first, second = (
        lnr_jax.fit(Race(ar1=ar1), trials, data={"order": "trial"}, inference={"method": x}, progress=False)
        for x in ("hmc", method)
    )
    assert first.converged and second.converged and first.run["formulas"]["sigma"] == FULL
    each = (map(moments, x.posterior["posterior"].values()) for x in (first, second))
    assert_same_moments(*(pd.concat(x, ignore_index=True) for x in each))


def grouped(groups, spread=1.0, items=4):
    rng, group = np.random.default_rng(0), np.repeat(list(groups), list(groups.values()))
    trait = rng.normal(size=(len(group), 1)) * np.where(group == "b", spread, 1)[:, None]
    answers = questionnaire(rng, len(group), STEPS * items, 0.2, trait=trait)
    return answers.assign(group=group, age=rng.normal(size=len(group)), coded=1 * (group == "b"))


@pytest.mark.parametrize(
    ("groups", "model", "trait_sd"),
    [
        ({"a": 50, "b": 50}, {"style": "group + age"}, "group"),
        ({"a": 50, "b": 50}, {"dif": {"by": "coded", "items": "q1"}}, "coded"),
        ({"a": 50, "b": 50}, {"trait": "group", "style": "coded"}, "group"),
        ({"a": 3, "b": 50, "c": 50}, {"trait": "group"}, "I(group == 'c')"),
        ({"a": 100, "b": 3}, {"trait": "group + age"}, "1"),
        ({"a": 50, "b": 50}, {"trait": "group", "trait_sd": "age"}, "age"),
    ],
)
def test_the_traits_sd_follows_every_factor_with_enough_people(groups, model, trait_sd):
    assert study(Thresholds(**model), grouped(groups), scale=[1, 5], items="q*").options.trait_sd == trait_sd


@pytest.mark.filterwarnings("ignore::lnr_jax.MisfitWarning")
def test_a_difference_in_spread_is_not_taken_for_one_in_style():
    answers, data = grouped({"a": 1500, "b": 1500}, spread=2, items=8), {"scale": [1, 5], "items": "q*"}
    fit = lnr_jax.fit(Thresholds(trait="group", style="group"), answers, data=data, progress=False)
    spread, style = (fit.summary().loc[f"log_{name}_group[b]"] for name in ("trait_sd", "style"))
    assert abs(spread.estimate - np.log(2)) < z_limit(2) * spread.sd and abs(style.estimate) < z_limit(2) * style.sd
    assert fit.converged and fit.fits_data
    pd.testing.assert_frame_equal(lnr_jax.score(fit, answers), fit.tables()["person"], atol=0.01, check_exact=False)
    one_sd = lnr_jax.fit(Thresholds(trait="group", style="group", trait_sd=1), answers, data=data, progress=False)
    assert one_sd.summary().upper["log_style_group[b]"] < 0
    assert "Try group in model.trait_sd" in " ".join(one_sd.misfits)
    assert lnr_jax.compare(fit, one_sd).tests.p[0] < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("traits", [{}, {"first": ["q1", "q2", "q3", "q4"], "second": ["q5", "q6", "q7", "q8"]}])
def test_both_engines_find_the_same_spread(traits):
    rng, group = np.random.default_rng(0), np.repeat(["a", "b"], 600)
    trait = (rng.normal(size=(1200, 2)) + rng.normal(size=(1200, 1))) / 2**0.5 if traits else rng.normal(size=(1200, 1))
    trait = (trait * np.where(group == "b", 1.5, 1)[:, None]).repeat(8 // trait.shape[1], 1)
    answers, model = (
        questionnaire(rng, 1200, STEPS * 8, trait=trait).assign(group=group),
        Thresholds(trait="group", traits=traits),
    )
    ml, mcmc = (
        lnr_jax.fit(model, answers, data={"scale": [1, 5]}, inference={"method": method}, progress=False)
        .summary()
        .filter(like="log_trait_sd", axis=0)
        for method in ("mml", "hmc")
    )
    assert ((ml.estimate - np.log(1.5)).abs() < z_limit(2) * ml.sd).all()
    # Priors on 40 item parameters move a posterior mean by a small share of its sd.
    assert ((ml.estimate - mcmc.estimate).abs() < 0.5 * ml.sd).all() and np.allclose(ml.sd, mcmc.sd, rtol=0.15)


def test_a_stored_fit_from_before_trait_sd_keeps_its_one_sd():
    assert lnr_jax.load(ROOT / "tests/stored/format-1-thresholds").run["config"]["model"]["trait_sd"] == "1"
