"""Prints how far a model's log-density and gradient on a mesh are from those on one device.

python tests/sharded.py FAMILY PARTS [COORDINATOR PROCESS]
"""

import json
import sys

import jax
import numpy as np

family, parts, *joining = sys.argv[1:]
if joining:
    jax.distributed.initialize(joining[0], 2, int(joining[1]), coordinator_bind_address=joining[0])

from ratings_oracle import questionnaire  # noqa: E402
from support import race_trials  # noqa: E402

from lnr_jax import Consensus, Data, Inference, Race, Thresholds  # noqa: E402
from lnr_jax.data.sources import open_table  # noqa: E402
from lnr_jax.families import family_named  # noqa: E402
from lnr_jax.inference.geometry import locate  # noqa: E402
from lnr_jax.inference.mesh import make_mesh  # noqa: E402
from lnr_jax.inference.runtime import start_runtime  # noqa: E402
from lnr_jax.inference.target import Target  # noqa: E402

rng = np.random.default_rng(0)
answers = questionnaire(rng, 37, [[-1.6, -0.4, 0.4, 1.5]] * 9), Data(scale=[1, 5])
options, table, data = {
    "race": (Race(mu="match + contrast + (1 | person)"), race_trials(rng, 7, 83), Data()),
    "consensus": (Consensus(), *answers),
    "thresholds": (Thresholds(), *answers),
}[family]
inference = Inference(method="hmc", precision="float64", devices="all", data_parts=int(parts))
model = family_named(options.family).study(open_table(table, data), data, options, inference).model()

probes, held = [], []
for mesh in (None, make_mesh(inference, model.data)):
    with start_runtime(4, mesh) as runtime:
        target = Target(model, runtime)
        if mesh is None:
            position = locate(target, model.start, target.non_centred) + 0.1 * rng.normal(size=target.partition.size)
        probes.append(target.probe(position, target.non_centred))
        largest = max(jax.tree.leaves(target.data), key=np.size)
        held.append(largest.addressable_shards[0].data.size)
whole, spread = probes
errors = {
    "log_density": abs(spread.log_density / whole.log_density - 1),
    "gradient": np.abs(spread.gradient - whole.gradient).max() / np.abs(whole.gradient).max(),
    "share": held[1] / held[0],
}
print(json.dumps({name: float(x) for name, x in errors.items()}))
