"""The sites of plain_numpyro.py's programs, at the point where our reported variables have given values."""

import numpy as np
import xarray as xr

_WORDS = ["word", "nonword"]


def race(found: xr.Dataset) -> dict:
    found = found.sel(accumulator=_WORDS).sortby("condition").transpose("accumulator", ...)
    kinds = found["mu_accumulator:stimulus"].sel(stimulus=np.repeat(_WORDS, [3, 12]))
    cells = [f"{person}, {condition}" for person in found["person"].values for condition in found["condition"].values]
    return {
        "effect": found["mu_accumulator|condition"].values + kinds.values,
        "person_effect": found["mu_accumulator|person"].values,
        "interaction": found["mu_accumulator|person:condition"].loc[:, cells].values.reshape(2, -1, 15),
        "interaction_var": np.ones((2, 1)),
        "psi": found["shift"].values,
        "sigma2": found["sigma"].values ** 2,
    }


def consensus(found: xr.Dataset) -> dict:
    names = {"T": "truth", "lambda": "difficulty", "E": "competence", "a": "scale_bias", "b": "shift_bias"}
    return {site: found[name].values for site, name in names.items()} | {"gaps": np.diff(found["threshold"].values)}


def thresholds(found: xr.Dataset) -> dict:
    (lowest, low, high, highest), sd = found["deviation"].values.T, np.sqrt(found["style_variance"].values)
    return {
        "a": found["discrimination"].values,
        "beta": found["midpoint"].values,
        "gap": np.stack([high, low - lowest, highest - high]),
        "omega_sd": sd,
        "person": np.stack([found["trait"].values, np.log(found["style"].values) / sd + sd / 2]),
    }
