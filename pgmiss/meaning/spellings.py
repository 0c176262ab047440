"""Levels that are written in several ways, such as Male and male.

sql/rows/spellings.sql has the same rule, and a test holds the two equal.
"""

import re
from collections.abc import Mapping

_SPACES = " \t\r\n"
# Pairs of alleles, as in Aa, A/a and AaBb.
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")


def same_levels(counts: Mapping[str, int]) -> dict[str, str]:
    """For each other spelling of a level, the commonest, which is the one to show.

    `counts` has how often each spelling occurs. Spaces at the ends never matter, and case does
    only in genotypes.
    """
    shown: dict[str, str] = {}
    ranked = sorted(counts, key=lambda each: (-counts[each], len(each), each))
    return {each: first for each in ranked if (first := shown.setdefault(_key(each), each)) != each}


def _key(spelling: str) -> str:
    trimmed = spelling.strip(_SPACES)
    return trimmed if _GENOTYPE.fullmatch(trimmed.lower()) else trimmed.lower()
