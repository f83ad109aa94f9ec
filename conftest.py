"""One thread for each test process. With a pool in each, they spin on each other's cores."""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
