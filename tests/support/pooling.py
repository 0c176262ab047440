"""Stand-ins for fitted models."""

from types import SimpleNamespace


def as_fits(estimates, variances):
    return [
        SimpleNamespace(params=[q], bse=[u**0.5]) for q, u in zip(estimates, variances, strict=True)
    ]
