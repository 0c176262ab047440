"""Ways to write a censored value, which files, frames and attached tables must read alike."""

from math import inf

LOW, HIGH = (-inf, -inf), (inf, inf)
SPELLINGS = {
    "<0.6": (-inf, 0.6),
    "< 0,6": (-inf, 0.6),
    "<= 5": (-inf, 5),
    "≤.5": (-inf, 0.5),
    "<1e-3": (-inf, 0.001),
    "<-2": (-inf, -2),
    ">500": (500, inf),
    "≥90": (90, inf),
    **dict.fromkeys(["Low", "LO", "<LOD", "< LLOQ", "blq", "Not detected"], LOW),
    **dict.fromkeys(["High", "hi", ">ULOQ"], HIGH),
}
# Columns that are categories.
LEVELS = [
    ["<30", ">=30"],
    ["<30", "30-39", "40-49"],
    ["Low", "High", "Low"],
    ["Low", "High", "99"],
    ["Low", "Medium", "High", "1"],
    ["not detected", "not detected", "detected"],
    ["BLQ", "BLQ", "quantifiable"],
]
