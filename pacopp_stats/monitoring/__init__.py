"""A watch on a fit in production: how batches are read, and the alarm."""
