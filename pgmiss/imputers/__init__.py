"""The imputation methods, by name."""

from collections.abc import Mapping
from typing import Any

from pgmiss.errors import InputError
from pgmiss.imputers.auto import Auto
from pgmiss.imputers.base import Method, Settings, check_options
from pgmiss.imputers.baselines import Last, Linear, Mean, SubjectMean
from pgmiss.imputers.fcs import Fcs
from pgmiss.imputers.med_impute import MedImpute, OptImpute
from pgmiss.imputers.multimodal_gru import MultimodalGru
from pgmiss.imputers.row_methods import Collaborative, Knn, Regression

BASELINES = tuple(each.name for each in (Mean, SubjectMean, Last, Linear))
METHODS: dict[str, type[Method]] = {
    each.name: each
    for family in (
        (Auto, MedImpute, OptImpute, MultimodalGru, Fcs),
        (Collaborative, Regression, Knn),
        (Mean, SubjectMean, Last, Linear),
    )
    for each in family
}


def create(name: str, settings: Settings, options: Mapping[str, Any]) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Use one of: {', '.join(METHODS)}.")
    check_options(name, METHODS[name], options, METHODS)
    return METHODS[name](settings, **options)
