"""report.html: the verdict, the data audit, the estimates and the model, on one self-contained page."""

from jinja2 import Environment, PackageLoader

from lnr_jax.results.fit import Fit

MAX_ROWS = 200


def render(fit: Fit) -> str:
    template = Environment(loader=PackageLoader("lnr_jax.results", "."), autoescape=True).get_template("report.html.j2")
    people, lags = fit.tables().get("person"), fit.autocorrelation()
    if people is not None:
        people = people.loc[:, ~people.columns.str.endswith((" sd", " lower", " upper"))]
    return template.render(fit=fit, run=fit.run, population=fit.population(), people=people, lags=lags, most=MAX_ROWS)
