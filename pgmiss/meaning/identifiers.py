"""Numbers that name something, such as postcodes and diagnosis codes, and so cannot be averaged.

sql/sources/types.sql has the same rule, and a test holds the two equal.
"""

import re

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.meaning import names

# Each is matched against a name's words, in lower case, with a space on either side of each.
_CODE = re.compile(
    " ((zip|post|postal|diag|dx|icd|area|site)?codes?|zip|zcta|plz|fips|icd|snomed|snomedct|sctid|"
    "loinc|drg|rxnorm|rxcui|ndc|npi|mrn|dx|diag|diagnosis|site|center|centre|"
    "(site|center|centre|clinic|hospital|provider|concept|patient|subject|visit|record)?id)"
    " ((cd|cm|ct|pcs|no|nr|number|primary|secondary|main) )?$"
)
# As in age_at_diagnosis and visits_per_site.
_MEASURE = re.compile(
    " (at|since|to|from|by|per|in|before|after|age|years?|months?|days?|time|n|num|count|total|"
    "mean|median|number of) "
)
_DIAGNOSIS = re.compile("icd|dx|diag|code")


def holds_codes(name: str, values: Floats) -> bool:
    """Whether a column's name says that it holds codes, and its values agree. NaN is a gap."""
    words = names.words(name)
    if not _CODE.search(words) or (_MEASURE.search(words) and not words.endswith(" code ")):
        return False
    distinct = np.unique(values[np.isfinite(values)])
    # 0 and 1 are a yes or no, and a few negative numbers may stand for missing.
    if np.isin(distinct, (0, 1)).all() or (distinct < 0).sum() > 3:
        return False
    fractions = distinct[distinct != np.trunc(distinct)]
    # ICD-9 has up to three digits before its point, and two after it.
    is_icd = (fractions > 1) & (fractions < 1000) & (np.abs(fractions - fractions.round(2)) < 1e-4)
    return bool(np.all(is_icd & bool(_DIAGNOSIS.search(words))))
