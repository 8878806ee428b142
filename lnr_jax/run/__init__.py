"""Configs, the Python entry points and the command line."""
