"""Prediction intervals for rewards under a new policy, with a PAC guarantee."""
