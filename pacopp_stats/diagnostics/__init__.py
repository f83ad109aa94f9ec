"""From a fit to frames of numbers and verdicts."""
