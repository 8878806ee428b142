"""Parameters that follow a formula: their coefficients, priors and reported values."""
