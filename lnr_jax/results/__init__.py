"""The fit, its folder and its report."""
