"""What the simulation studies share: running many logs on all cores."""

import joblib
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm


def run(function, cases, description):
    """``[function(case) for case in cases]``. Each case seeds itself, so workers change nothing."""
    cases = list(cases)
    with threadpool_limits(1), joblib.parallel_config("loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(n_jobs=-1, return_as="generator")
        results = parallel(joblib.delayed(function)(case) for case in cases)
        return list(tqdm(results, desc=description, total=len(cases), mininterval=1))
