"""Time-outs, windows, go/no-go, options that differ and crossed items, against SciPy and against known values."""

import math
from statistics import NormalDist

import features
import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import integrate, stats
from support import (
    CONFIGS,
    assert_same_model,
    assert_same_moments,
    at_a_prior_draw,
    build,
    moments,
    race_trials,
    shared_file,
    z_limit,
)

import lnr_jax
from lnr_jax import InputError, Race
from lnr_jax.race import log_withheld
from lnr_jax.run.config import ConfigFile

OTHER = stats.halfcauchy(scale=0.7)
SIMPLE = {"mu": "0 + accumulator", "sigma": "0 + accumulator", "shift": "1"}
SIMPLE["contaminants"] = {"rate": "1", "density": "half_cauchy(0.7)"}


def withheld_exactly(time, *parameters):
    """The first accumulator is the no-go one."""
    mu, sigma = parameters[:3], parameters[3:]

    def survival(y, first):
        return mpmath.fprod(mpmath.ncdf((m - y) / s) for m, s in zip(mu[first:], sigma[first:], strict=True))

    end = min(mpmath.log(time), 12)
    cuts = [-12, *(y for y in np.linspace(-5, 3, 9) if y < end), end]
    wins = mpmath.quad(lambda y: mpmath.npdf(y, mu[0], sigma[0]) * survival(y, 1), cuts, method="gauss-legendre")
    return float(mpmath.log(wins + survival(end, 0)))


@pytest.mark.parametrize(
    "case",
    [
        (1.0, -0.5, -0.4, 0.2, 0.5, 0.5, 0.5), (np.inf, -0.5, -0.4, 0.2, 0.5, 0.3, 0.8), (0.1, 0, 0, 0, 0.5, 0.5, 0.5),
        (2.0, 3.0, -2.0, 0.0, 0.4, 0.4, 0.4), (1.5, -0.5, -0.2, 1.0, 1.5, 0.2, 0.6),
        (1.5, 0.2, -1.0, 0.0, 0.15, 1.0, 0.5),
    ],
)  # fmt: skip
def test_the_chance_of_withholding_and_its_gradient_match_mpmath(x64, case):
    ours = jax.jit(jax.value_and_grad(lambda x: log_withheld(x[0], x[1:4], x[4:], nogo=0)))
    direction = np.random.default_rng(0).normal(size=7) * np.isfinite(case)
    below, exact, above = (withheld_exactly(*(case + step * direction)) for step in (-1e-6, 0, 1e-6))
    for dtype in (np.float32, np.float64):
        value, gradient = ours(np.array(case, dtype))
        assert value.dtype == dtype
        assert value == pytest.approx(exact, rel=1e-5, abs=1e-5)
        assert gradient @ direction == pytest.approx((above - below) / 2e-6, rel=1e-3, abs=1e-3)


def densities(v, options):
    """Each offered option's density of winning, under the mixture."""
    finish = {x: NormalDist(v[f"mu_accumulator[{x}]"], v[f"sigma[{x}]"]) for x in options}
    shift, rate = v["shift"], v["contaminant_rate"]

    def density(t, chosen):
        race = 0
        if t > shift:
            y = math.log(t - shift)
            race = finish[chosen].pdf(y) / (t - shift) * math.prod(1 - finish[x].cdf(y) for x in options if x != chosen)
        return (1 - rate) * race + rate * 2 * 0.7 / (math.pi * (0.7**2 + t**2)) / len(options)

    return density


@pytest.mark.parametrize(
    ("nogo", "window"),
    [(None, (0.5, 0.9)), (None, (0.45, None)), (None, (None, 1.3)), ("left", None), ("left", (0.5, 0.9))],
)
def test_the_likelihood_is_that_of_what_could_have_been_recorded(x64, trials, nogo, window):
    """Every case is an integral of one density, over deadlines and sets of options that vary."""
    trials = trials.assign(limit=np.resize([0.8, 1.1, np.inf], 160), options=np.resize([2, 3], 160))
    trials.loc[1::8, "response"] = "up"
    late = (trials.rt > trials.limit) | (trials.response == nogo)
    data = {
        "timeout": "missing(rt)", "deadline": "limit", "nogo": nogo, "window": window, "stimulus": False,
        "available": "accumulator != 'up' or options == 3",
    }  # fmt: skip
    ours, v = at_a_prior_draw(build(trials.assign(rt=trials.rt.mask(late)), data=data, **SIMPLE))
    low, high = (end or other for end, other in zip(window or (None, None), (0, np.inf), strict=True))
    expected = 0
    for (limit, count), own in trials.groupby(["limit", "options"]):
        density, go = densities(v, ["left", "right", "up"][:count]), ["left", "right", "up"][bool(nogo) : count]

        def responding(start, end, density=density, go=go):
            return integrate.quad(lambda time: sum(density(time, x) for x in go), start, end)[0]

        silent = (1 - responding(0, limit)) * (bool(nogo) or limit <= high)
        answers = own[~late[own.index] & own.rt.between(low, high)]
        unanswered = late[own.index].sum() * (silent > 0)
        expected += sum(np.log(density(t.rt, t.response)) for t in answers.itertuples())
        expected += unanswered * np.log(silent if unanswered else 1)
        expected -= (len(answers) + unanswered) * np.log(responding(low, min(high, limit)) + silent)
    assert ours == pytest.approx(expected, abs=1e-3)


def test_withheld_responses_may_be_written_in_any_usual_way(trials):
    withheld, data = trials.response == "left", {"nogo": "left", "deadline": 5}
    labelled, blank = trials.assign(rt=trials.rt.mask(withheld, 0)), trials.assign(rt=trials.rt.mask(withheld))
    for table, more in (
        (blank.assign(response=np.where(withheld, "", "space")), {}),
        (blank.drop(columns="response"), {}),
        (labelled.assign(ok=trials.response == trials.stimulus).drop(columns="response"), {"accuracy": "ok"}),
    ):
        assert_same_model(build(table, data=data | more), build(labelled, data=data))


def test_crossed_items_give_scipys_value_and_the_slope_of_their_own_value(x64):
    rng = np.random.default_rng(0)
    trials = race_trials(rng, people=6, each=900).assign(item=rng.integers(2000, size=5400))
    race = build(
        trials, mu="match + (1 | person) + (1 + match + contrast || item)", sigma=1, shift=0, contaminants=False
    )
    assert race.tiles.trial.shape[0] > race.tiles.rows > 1
    ours, v = at_a_prior_draw(race)
    item = {x: v[[f"mu_{x}|item[{j}]" for j in trials.item]].to_numpy() for x in ("Intercept", "match", "contrast")}
    base = v["mu_Intercept"] + v[[f"mu_Intercept|person[{i}]" for i in trials.person]].to_numpy()
    base += item["Intercept"] + item["contrast"] * trials.contrast
    right, wrong = (stats.lognorm(v["sigma"], scale=np.exp(mu)) for mu in (base + v["mu_match"] + item["match"], base))
    rt, correct = trials.rt, trials.response == trials.stimulus
    assert ours == pytest.approx(
        np.where(correct, right.logpdf(rt) + wrong.logsf(rt), wrong.logpdf(rt) + right.logsf(rt)).sum()
    )

    start, site = race.model.start, "mu_Intercept+match+contrast|item"
    total = jax.jit(jax.value_and_grad(lambda x: log_density(race.program, (race.arrays,), {}, start | {site: x})[0]))
    step = 1e-6 * rng.normal(size=start[site].shape)
    change = total(start[site] + step)[0] - total(start[site] - step)[0]
    assert (total(start[site])[1] * step).sum() == pytest.approx(float(change) / 2, rel=1e-5)


def test_options_that_an_item_lacks_have_no_parameters_and_are_no_rivals(x64, trials):
    trials = trials.assign(item=np.resize(["x", "y"], 160))
    trials.loc[1::4, "response"] = "up"
    data = {"available": "accumulator != 'up' or item == 'y'", "accumulators": ["left", "right", "up"]}
    _, v = at_a_prior_draw(
        build(trials.assign(stimulus="left"), data=data, mu="0 + item:accumulator + (0 + match | person)")
    )
    assert "mu_item:accumulator[y, up]" in v and "mu_item:accumulator[x, up]" not in v
    assert v["difficulty[x]"] == pytest.approx(v["mu_item:accumulator[x, left]"] - v["mu_item:accumulator[x, right]"])


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        ({"window": [200, 3000]}, {}, "100% of the trials lie outside it"),
        ({"window": [3, 0.2]}, {}, "has no window"),
        ({"window": [0, "rt + 1"]}, {}, "its own time"),
        ({"window": [0.2, 3], "order": "trial"}, {"ar1": True}, "no closed form"),
        ({"nogo": "left"}, {}, "data.deadline"),
        ({"nogo": "none", "deadline": 5, "stimulus": False}, {"mu": "1"}, "no response is withheld"),
        ({"nogo": "left", "deadline": 5, "response": "rsp"}, {}, "no column 'rsp'"),
        (
            {"nogo": "none", "timeout": "rt > 1", "deadline": 5, "accumulators": ["left", "right"]},
            {},
            "one of the options",
        ),
        ({"available": "accumulator == stimulus"}, {}, "was not offered"),
        ({"available": "accumulator == 'left'"}, {}, "never holds for the option right"),
    ],
)
def test_a_design_that_cannot_be_is_refused(trials, data, model, message):
    with pytest.raises(InputError, match=message):
        build(trials.assign(trial=range(160)), data=data, **model)


def hierarchy(rng, people=30, each=600):
    """Raw trials, by NumPy alone, with the population's values."""
    person, key = np.repeat(np.arange(people), each), rng.integers(2, size=people * each)
    mu = rng.normal([-0.3, 0.0], 0.1, (people, 2))[person] - 0.7 * np.eye(2)[key]
    finish, sides = mu + 0.6 * rng.normal(size=mu.shape), np.array(["go", "nogo"])
    rt, response = 0.25 * rng.lognormal(0, 0.1, people)[person] + np.exp(finish.min(1)), finish.argmin(1)
    stray = rng.random(len(rt)) < 0.01
    rt[stray], response[stray] = OTHER.rvs(stray.sum(), random_state=rng), rng.integers(2, size=stray.sum())
    truth = {
        "mu_accumulator[go]": -0.3,
        "mu_accumulator[nogo]": 0,
        "mu_match": -0.7,
        "log_sigma_Intercept": np.log(0.6),
        "shift_median": 0.25,
    }
    return pd.DataFrame({"person": person, "stimulus": sides[key], "response": sides[response], "rt": rt}), truth


@pytest.mark.slow
@pytest.mark.parametrize("design", ["time-outs", "window", "go/no-go"])
def test_true_values_are_recovered_where_ignoring_the_design_is_biased(design):
    raw, truth = hierarchy(np.random.default_rng(0))
    low, limit = raw.rt.quantile([0.03, 0.85]).round(3)
    seen, data = {
        "time-outs": (raw.rt <= limit, {"timeout": "missing(rt)", "deadline": limit}),
        "window": (raw.rt.between(low, limit), {"window": [low, limit]}),
        "go/no-go": ((raw.rt <= 1.5) & (raw.response == "go"), {"nogo": "nogo", "deadline": 1.5}),
    }[design]
    recorded = raw if design == "window" else raw.assign(rt=raw.rt.where(seen), response=raw.response.where(seen))
    contaminants = {"density": "half_cauchy(0.7)"}
    right = lnr_jax.fit(Race(contaminants=contaminants), recorded, data=data, progress=False)
    ignoring = lnr_jax.fit(
        Race(contaminants=contaminants), raw[seen], data={"accumulators": ["go", "nogo"]}, inference={"draws": 200}
    )
    z, biased = (((x.summary().estimate - pd.Series(truth)) / x.summary().sd).dropna() for x in (right, ignoring))
    print(pd.DataFrame({"right": z, "ignoring": biased}))
    assert right.converged
    assert len(z) == len(truth)
    assert z.abs().max() < z_limit(len(z)) < biased.abs().max() / 2


@pytest.mark.slow
def test_many_people_with_ten_trials_each_converge_on_the_true_values():
    """Chains that start at the joint mode stay there, with shifts a third too long."""
    fit = lnr_jax.fit(Race(), features.trials(np.random.default_rng(5), np.full(1000, 10)), progress=False)
    truth = pd.Series({"log_sigma_Intercept": np.log(features.SIGMA), "log_shift_Intercept": -1.3, "mu_match": -0.9})
    found = fit.summary().loc[truth.index]
    assert fit.converged
    assert (abs(found.estimate - truth) < z_limit(len(truth)) * found.sd).all()


@pytest.mark.slow
def test_abilities_on_a_real_test_follow_the_number_correct():
    trials = pd.read_csv(file := shared_file("data/raven.csv"))
    fit = lnr_jax.fit_config(CONFIGS / "raven.yaml", file)
    people, by_person = fit.tables()["person"], trials.subject.astype(str)
    assert fit.converged
    assert people.ability.corr((trials.choice == trials.correct).groupby(by_person).sum()) > 0.85
    assert people.speed.corr(trials.rt.groupby(by_person).median()) < -0.5


@pytest.mark.slow
@pytest.mark.parametrize(("config", "file"), [("speed-acc-crossed", "speed_acc.csv"), ("flp", "flp.csv.gz")])
def test_large_real_data_converge(config, file):
    assert lnr_jax.fit_config(CONFIGS / f"{config}.yaml", shared_file(f"data/{file}")).converged


@pytest.mark.slow
def test_mixed_precision_gives_the_posterior_of_float64():
    """On every 24th person, with their time-outs. Each person's sums are as long as in the whole."""
    trials = pd.read_csv(shared_file("data/flp.csv.gz"))
    trials = trials[trials.participant.isin(trials.participant.unique()[::24])]
    fits = [
        lnr_jax.fit_config(CONFIGS / "flp.yaml", trials, settings=[f"inference.precision={precision}"])
        for precision in ("mixed", "float64")
    ]
    mixed, double = (pd.concat(map(moments, x.posterior["posterior"].values()), ignore_index=True) for x in fits)
    print(len(mixed), ((mixed["mean"] - double["mean"]) / double.sd).abs().describe())
    assert all(fit.converged for fit in fits)
    assert_same_moments(mixed, double)


@pytest.mark.slow
def test_mixed_precision_keeps_the_differences_of_log_density_on_two_million_trials(x64):
    """A transition sees only differences. Their error must be small beside 1, the scale of an acceptance test."""
    config, totals = ConfigFile(CONFIGS / "flp.yaml").config, []
    for precision in ("mixed", "float64"):
        race = build(shared_file("data/flp.csv.gz"), precision, config.data.model_dump(exclude_defaults=True))
        total, rng = (
            jax.jit(lambda arrays, x, f=race.program: log_density(f, (arrays,), {}, x)[0]),
            np.random.default_rng(0),
        )
        moved = (
            {k: x + ("cor_" not in k) * 0.002 * rng.normal(size=x.shape) for k, x in race.model.start.items()}
            for _ in range(12)
        )
        totals.append(np.array([total(race.arrays, x) for x in moved]))
    print(totals[1].std(), (totals[0] - totals[1]).std())
    assert (totals[0] - totals[1]).std() < 0.05 < 10 < totals[1].std()
