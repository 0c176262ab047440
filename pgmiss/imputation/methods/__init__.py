"""The imputation methods, by name."""

from collections.abc import Mapping
from typing import Any

from pgmiss.errors import InputError
from pgmiss.imputation.methods.auto import Auto
from pgmiss.imputation.methods.base import FillPolicy, Method, check_options
from pgmiss.imputation.methods.baselines import Last, Linear, Mean, SubjectMean
from pgmiss.imputation.methods.fcs import Fcs
from pgmiss.imputation.methods.med_impute import MedImpute, OptImpute
from pgmiss.imputation.methods.multimodal_gru import MultimodalGru
from pgmiss.imputation.methods.row_methods import Collaborative, Knn, Regression

_MODELS = (Auto, MedImpute, OptImpute, MultimodalGru, Fcs, Collaborative, Regression, Knn)
_BASELINES = (Mean, SubjectMean, Last, Linear)
BASELINES = tuple(each.name for each in _BASELINES)
METHODS: dict[str, type[Method]] = {each.name: each for each in _MODELS + _BASELINES}


def create(name: str, policy: FillPolicy, options: Mapping[str, Any]) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Use one of: {', '.join(METHODS)}.")
    check_options(name, METHODS[name], options, METHODS)
    return METHODS[name](policy, **options)
