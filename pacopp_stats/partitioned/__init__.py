"""Logs on Dask: train on a bounded sample, and calibrate on the other rows where they lie."""

from pacopp_stats.partitioned.fitting import fit_partitions

__all__ = ["fit_partitions"]
