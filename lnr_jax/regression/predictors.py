"""All of a model's formulas on one table."""

from collections.abc import Sequence

import numpy as np

from lnr_jax.data.design import Axis
from lnr_jax.data.labels import Factor
from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.names import Namespace
from lnr_jax.regression.parameter import Predictor
from lnr_jax.regression.population import JOINT_SITE, LinearSites, Population

_MAX_JOINT_COLUMNS = 24  # each gradient factorises a matrix of this size for every person


def _population(predictors: dict[str, Predictor], trading_off: Sequence[str]) -> Population:
    """Return the sites, with a joint one for the parameters that trade off, if it is worth its cost."""
    parameters = tuple(predictor.sites for predictor in predictors.values())
    candidates = [predictors[name].sites for name in trading_off if name in predictors]
    linear = [sites for sites in candidates if isinstance(sites, LinearSites)]
    by_person = tuple(sites for sites in linear if any(group.is_by_person for group in sites.groups))
    joined = Population(parameters, by_person)
    columns = sum(group.columns for _, group in joined.joint_groups)
    return joined if len(by_person) > 1 and columns <= _MAX_JOINT_COLUMNS else Population(parameters)


class Regression:
    def __init__(self, predictors: dict[str, Predictor], person: Factor, trading_off: Sequence[str] = ()) -> None:
        """A person's effects on the parameters in `trading_off` may share one site, in that order."""
        self._predictors, self._person = predictors, person
        self.population = _population(predictors, trading_off)
        self.constants = {name: predictor.constants for name, predictor in predictors.items()}
        self.spread = {site: unit for predictor in predictors.values() for site, unit in predictor.spread.items()}
        self._start = {site: value for predictor in predictors.values() for site, value in predictor.start.items()}

    @property
    def start(self) -> dict[str, np.ndarray]:
        """The starting value of each latent site."""
        joined = [group.site for _, group in self.population.joint_groups]
        start = {site: value for site, value in self._start.items() if site not in joined}
        if joined:
            start[JOINT_SITE] = np.concatenate([self._start[site][0] for site in joined], 1)
        return start

    @property
    def start_as_draw(self) -> SiteDraws:
        """The starting values as one draw, which `report` can label."""
        return {site: np.asarray(value)[None, None] for site, value in self._start.items()}

    @property
    def groupings(self) -> dict[str, str]:
        """The dimensions that get a table of their own, by its title."""
        person = Axis.of(self._person).dim
        dims = [dim for predictor in self._predictors.values() for dim in predictor.groupings]
        return {"person" if dim == person else dim: dim for dim in dims}

    def report(self, draws: SiteDraws) -> Namespace:
        """Return the draws as the labelled variables that users see."""
        variables = Namespace()
        for predictor in self._predictors.values():
            variables.add(predictor.report(draws))
        return variables
