"""How many doctor's visits should we plan for, per person, if care were free?

The RAND Health Insurance Experiment gave families plans under which they paid from 0% to 95% of
each bill. This finds a ceiling on a year's visits that nine people in ten would stay under.
"""

import pandas as pd

from pacopp_stats import Always, datasets, pacopp

log = datasets.health_insurance()
fit = pacopp("visits ~ conditions + health | coinsurance", log, policy=Always(0), side="upper")
print(fit.summary())

people = pd.DataFrame({"conditions": [5, 15, 30], "health": ["excellent", "good", "fair"]})
people["ceiling"] = fit.predict(people)["upper"]
print(f"\nVisits to plan for under free care\n{people.to_string(index=False)}")
