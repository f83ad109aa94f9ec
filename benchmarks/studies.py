"""What the simulation studies share: running many logs on all cores."""

from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits
from tqdm import tqdm


def run(function, cases, description):
    """``[function(case) for case in cases]``. Each case seeds itself, so workers change nothing."""
    cases = list(cases)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        results = pool.map(function, cases, chunksize=1 + len(cases) // 400)
        return list(tqdm(results, desc=description, total=len(cases), mininterval=1))
