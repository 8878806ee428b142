"""report.html: the verdict, the data audit, the estimates and the model, on one self-contained page."""

from jinja2 import Environment, PackageLoader

from lnr_jax.results.fit import Fit

MAX_ROWS = 200


def render(fit: Fit) -> str:
    template = Environment(loader=PackageLoader("lnr_jax.results", "."), autoescape=True).get_template("report.html.j2")
    tables = {
        title: table.loc[:, ~table.columns.str.endswith((" sd", " se", " lower", " upper"))]
        for title, table in fit.tables().items()
        if title in ("item", "person") or title not in fit.run["groupings"]
    }
    lags = fit.autocorrelation()
    return template.render(fit=fit, run=fit.run, population=fit.population(), tables=tables, lags=lags, most=MAX_ROWS)
