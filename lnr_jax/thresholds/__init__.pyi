from .density import category_log_probs as category_log_probs
from .density import log_prob as log_prob
from .density import scale_thresholds as scale_thresholds
from .density import simulate as simulate
from .density import split_thresholds as split_thresholds
