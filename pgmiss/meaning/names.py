"""What a variable's name says, for the few things that its values cannot."""

import re

from pgmiss.core.panel import Variable

_AGE = re.compile(r" (age|agey(ea)?rs?|ridageyr|alter|edad|leeftijd) ")
_TIME_OF_DAY = re.compile("time|bed|onset|wake|clock")
_FOLLOW_UP = re.compile(
    r"complet|drop|censor|withdr|discontin|attrit|attend|respond|missing|missed|"
    r"follow|retain| lost | ltfu? | observed | no show "
)


def words(name: str) -> str:
    """In lower case, with a space on either side of each: "homeZip5" gives " home zip "."""
    return re.sub("[^a-z]+", " ", re.sub("([a-z])([A-Z])", r"\1 \2", f" {name} ").lower())


def is_age(variable: Variable) -> bool:
    return not variable.discrete and bool(_AGE.search(words(variable.name)))


def is_time_of_day(variable: Variable) -> bool:
    return bool(_TIME_OF_DAY.search(words(variable.name)))


def tells_of_follow_up(variable: Variable) -> bool:
    """Whether it records who dropped out or missed a visit, by its name or one of its levels."""
    return any(_FOLLOW_UP.search(words(each)) for each in (variable.name, *variable.levels))
