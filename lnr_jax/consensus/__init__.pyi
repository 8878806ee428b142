from .density import category_log_probs as category_log_probs
from .density import log_prob as log_prob
from .density import mix_cultures as mix_cultures
from .density import simulate as simulate
from .polychoric import polychoric as polychoric
