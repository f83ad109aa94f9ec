"""Real data for examples, from packages that ship it."""

import numpy as np
import pandas as pd
lazy from statsmodels.datasets import randhie


def health_insurance() -> pd.DataFrame:
    """The RAND Health Insurance Experiment, which assigned families to insurance plans.

    The data are in the public domain, and come from the subset of Cameron and Trivedi (2005)
    that statsmodels ships. Its rows are person-years with no identifier, and most repeat the row
    before in all but the number of visits. Only the first row of each such run is kept, so that
    a person counts once. The plans with an individual deductible are left out, and the logarithm
    of the coinsurance is turned back into a whole percentage.

    The plans were not offered in the same shares everywhere. About one in seven people have
    values of ``conditions`` that never occur with the 95% plan, so the log cannot speak for
    giving that plan to everyone.

    Returns
    -------
    DataFrame
        3,879 rows, with the columns

        - ``visits``: outpatient visits to a doctor in the year;
        - ``coinsurance``: the percentage of the bill that the patient paid, 0 being free care;
        - ``conditions``: an index of chronic conditions;
        - ``limited``: 1 for a physical limitation (a fraction where it was imputed);
        - ``health``: self-rated, from ``"excellent"`` to ``"poor"``.

    Examples
    --------
    >>> health_insurance().shape
    (3879, 5)
    """
    raw = randhie.load_pandas().data
    person = raw.drop(columns="mdvis")
    raw = raw[person.ne(person.shift()).any(axis=1) & (raw["idp"] == 0)].reset_index(drop=True)
    health = raw["hlthg"] + 2 * raw["hlthf"] + 3 * raw["hlthp"]
    return pd.DataFrame(
        {
            "visits": raw["mdvis"].astype(int),
            "coinsurance": np.expm1(raw["lncoins"]).round().astype(int),
            "conditions": raw["disea"],
            "limited": raw["physlm"],
            "health": pd.Categorical.from_codes(
                health.astype(int), ["excellent", "good", "fair", "poor"]
            ),
        }
    )
