"""The formula model's log-density against the same model written out by hand with SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats
from support import at_a_prior_draw, build, race_trials, scipy_log_density

SIDES = ["left", "right"]


def by_hand(trials, mu, sigma, shift, rate=None, contaminant=None):
    """Each argument is a function of a row, and of an accumulator's label for mu and sigma."""
    rows = list(trials.itertuples())
    mu, sigma = (np.array([[f(row, side) for side in SIDES] for row in rows]) for f in (mu, sigma))
    terms = scipy_log_density(trials.rt, trials.response.map(SIDES.index), mu, sigma, [shift(row) for row in rows])
    if rate is None:
        return terms.sum()
    rates = np.array([rate(row) for row in rows])
    return np.logaddexp(np.log1p(-rates) + terms, np.log(rates / 2) + contaminant.logpdf(trials.rt)).sum()


def test_defaults(x64, trials):
    ours, v = at_a_prior_draw(build(trials))

    def mu(t, side):
        match = (v["mu_match"] + v[f"mu_match|person[{t.person}]"]) * (side == t.stimulus)
        stimulus = v["mu_stimulus[right]"] * (t.stimulus == "right")
        return v[f"mu_accumulator[{side}]"] + v[f"mu_accumulator|person[{t.person}, {side}]"] + match + stimulus

    def sigma(t, side):
        match = v["log_sigma_match"] * (side == t.stimulus)
        return np.exp(v["log_sigma_Intercept"] + v[f"log_sigma_Intercept|person[{t.person}]"] + match)

    shift, rate = (lambda t, name=name: v[f"{name}[{t.person}]"] for name in ("shift", "contaminant_rate"))
    contaminant = stats.halfcauchy(scale=round(trials.rt.median(), 2))
    assert ours == pytest.approx(by_hand(trials, mu, sigma, shift, rate, contaminant))
    assert v["shift[p2]"] == pytest.approx(np.exp(v["log_shift_Intercept"] + v["log_shift_Intercept|person[p2]"]))
    assert v["contaminant_rate_median"] == pytest.approx(special.expit(v["logit_contaminant_rate_Intercept"]))
    population = stats.lognorm(v["sd_log_shift_Intercept|person"], scale=np.exp(v["log_shift_Intercept"]))
    assert [v["shift_mean"], v["shift_median"]] == pytest.approx([population.mean(), population.median()])


def test_contrasts_covariates_options_and_crossed_and_nested_groups(x64):
    rng = np.random.default_rng(1)
    trials = race_trials(rng, people=5, each=60).sample(250, random_state=1)
    trials = trials.assign(
        item=rng.integers(9, size=250), level=rng.choice(["low", "mid", "high"], 250),
        cue=rng.choice([*SIDES, "none"], 250), left_value=rng.random(250), right_value=rng.random(250),
    ).query("not (person == 'p2' and condition == 'hard')")  # fmt: skip
    race = build(
        trials,
        data={"per_option": {"value": {"left": "left_value", "right": "right_value"}}},
        mu="level + match * condition + match(cue) + value + (0 + contrast | item) + (match || person:condition)",
        sigma="match + (1 | person)",
        shift="0 + person",
        contaminants=False,
        contrasts={"level": "sum", "condition": "treatment(hard)"},
    )
    ours, v = at_a_prior_draw(race)

    def mu(t, side):
        match, easy, cell = side == t.stimulus, t.condition == "easy", f"person:condition[{t.person}, {t.condition}]"
        level = -v["mu_level[high]"] - v["mu_level[low]"] if t.level == "mid" else v[f"mu_level[{t.level}]"]
        return (
            v["mu_Intercept"] + level + easy * v["mu_condition[easy]"] + v[f"mu_Intercept|{cell}"]
            + match * (v["mu_match"] + easy * v["mu_match:condition[easy]"] + v[f"mu_match|{cell}"])
            + (side == t.cue) * v["mu_match(cue)"] + getattr(t, f"{side}_value") * v["mu_value"]
            + t.contrast * v[f"mu_contrast|item[{t.item}]"]
        )  # fmt: skip

    def sigma(t, side):
        return v[f"sigma[{t.person}, {int(side == t.stimulus)}]"]

    assert ours == pytest.approx(by_hand(trials, mu, sigma, lambda t: v[f"shift[{t.person}]"]))


def test_own_contrasts_no_shift_and_a_set_contaminant(x64, trials):
    race = build(
        trials, mu="condition", sigma="0 + accumulator", shift=0, contaminants={"rate": 1, "density": "uniform"},
        contrasts={"condition": {"hardness": {"easy": -0.5, "hard": 0.5}}},
    )  # fmt: skip
    ours, v = at_a_prior_draw(race)
    expected = by_hand(
        trials,
        lambda t, _: v["mu_Intercept"] + v["mu_condition[hardness]"] * (0.5 - (t.condition == "easy")),
        lambda _, side: v[f"sigma[{side}]"],
        lambda _: 0,
        lambda _: v["contaminant_rate"],
        stats.uniform(trials.rt.min() - 1e-12, np.ptp(trials.rt) + 2e-12),
    )
    assert ours == pytest.approx(expected)


def test_priors_are_those_asked_for(x64, trials):
    priors = {
        "mu_*": "student_t(3, 0, 1)", "mu_accumulator": "normal(0, 1)", "mu_accumulator[right]": "normal(1, sqrt(4))",
        "sigma": "inv_gamma_variance(2, 0.3)", "shift": "gamma(2, 8)",
    }  # fmt: skip
    race = build(trials, mu="0 + accumulator + match", shift=1, contaminants=False, priors=priors)
    values = {"mu_accumulator": np.array([0.2, -0.1]), "mu_match": -0.7, "sigma": 0.6, "shift": 0.2}
    total, trace = log_density(race.program, (race.arrays,), {}, values)
    expected = (
        stats.norm([0, 1], [1, 2]).logpdf(values["mu_accumulator"]).sum() + stats.t(3).logpdf(-0.7)
        + stats.invgamma(2, scale=0.3).logpdf(0.6**2) + np.log(2 * 0.6) + stats.gamma(2, scale=1 / 8).logpdf(0.2)
    )  # fmt: skip
    assert total - trace["trials"]["fn"].log_factor.sum() == pytest.approx(expected)
    assert trace["shift"]["fn"].support.upper_bound == trials.rt.min()


def test_mixed_precision_agrees_with_float64(x64):
    trials = race_trials(np.random.default_rng(2), people=20, each=1000)
    double, mixed = (at_a_prior_draw(build(trials, precision))[0] for precision in ("float64", "mixed"))
    assert mixed == pytest.approx(double, rel=1e-6)


def test_results_follow_the_order_of_the_data(x64, trials):
    trials = trials.assign(person=trials.person.map({"p1": "21", "p2": "007", "p3": "2", "p4": "1"}))
    _, values = at_a_prior_draw(build(trials))
    assert list(values.filter(regex=r"^shift\[").index) == ["shift[21]", "shift[007]", "shift[2]", "shift[1]"]


def test_a_categorical_sets_the_reference_level(trials):
    trials = trials.assign(condition=pd.Categorical(trials.condition, ["hard", "easy", "unused"]))
    assert "differences from 'hard'" in build(trials, mu="condition").coding["condition"]


def test_one_person_and_one_accumulator(x64, trials):
    trials = trials.query("person == 'p1'").assign(response="go")[["person", "response", "rt"]]
    ours, v = at_a_prior_draw(build(trials, contaminants=False))
    expected = stats.lognorm(v["sigma"], v["shift[p1]"], np.exp(v["mu_Intercept"])).logpdf(trials.rt).sum()
    assert ours == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "other"), [("half_cauchy(0.7)", stats.halfcauchy(0, 0.7)), ("gamma(2, 3)", stats.gamma(2, 0, 1 / 3))]
)
def test_a_time_out_is_the_survival_of_the_mixture(x64, trials, text, other):
    trials = trials.assign(limit=np.resize([0.7, 0.9], len(trials)))
    late = trials.rt > trials.limit
    given = trials.assign(rt=trials.rt.mask(late), response=trials.response.mask(late))
    model = {"mu": "0 + accumulator", "sigma": 1, "shift": 1, "contaminants": {"rate": "1", "density": text}}
    ours, v = at_a_prior_draw(build(given, data={"timeout": "missing(rt)", "deadline": "limit"}, **model))
    mu, sigma, shift, rate = v.filter(like="mu_acc").to_numpy(), v["sigma"], v["shift"], v["contaminant_rate"]
    answered = by_hand(
        trials[~late], lambda _, side: mu[SIDES.index(side)], lambda *_: sigma, lambda _: shift, lambda _: rate, other
    )
    survival = stats.lognorm(sigma, shift, np.exp(mu)).sf(trials.limit[late].to_numpy()[:, None]).prod(1)
    assert ours == pytest.approx(answered + np.log((1 - rate) * survival + rate * other.sf(trials.limit[late])).sum())


def test_difficulty_is_the_average_persons_and_follows_a_shuffled_key(x64, trials):
    trials = trials.assign(task=np.resize(["x", "y", "z"], len(trials)))
    mu = "0 + accumulator + match + (match | task) + (match | person)"
    _, v = at_a_prior_draw(build(trials, data={"item": "task"}, mu=mu))
    sides = v["mu_accumulator[left]"] - v["mu_accumulator[right]"]
    bias = np.where(trials.stimulus[trials.task == "y"] == "left", sides, -sides).mean()
    assert v["difficulty[y]"] == pytest.approx(v["mu_match"] + v["mu_match|task[y]"] + bias)
    assert v["ability[p2]"] == -v["mu_match|person[p2]"]


def test_scores_need_items_that_favour_options_and_survive_a_factor_of_their_name(x64, trials):
    trials = trials.assign(item=np.resize(["x", "y", "z"], len(trials)), difficulty=trials.condition)
    assert build(trials, mu="match + (1 | item) + (match | person)").scores is None
    _, v = at_a_prior_draw(build(trials, mu="0 + accumulator + match:difficulty + (0 + match | item)"))
    assert {"difficulty[x]", "mu_match:difficulty[hard]"} <= set(v.index)
