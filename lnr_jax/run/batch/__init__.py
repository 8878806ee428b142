"""Many fits from one file, on one machine or a cluster."""
