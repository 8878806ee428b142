from .augmentation import augment as augment
from .density import contaminate as contaminate
from .density import log_density as log_density
from .density import log_survival as log_survival
from .density import simulate as simulate
from .withholding import log_withheld as log_withheld
