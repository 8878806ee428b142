"""Special functions and linear algebra that know no model."""
