"""Changes each array of each kind of model in turn, and uses the result. It may give an error."""

import re
import sys
import warnings

import numpy as np
import safetensors.numpy

import pgmiss
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.inference.draws import MultipleImputer
from pgmiss.ingest.frame import Roles
from pgmiss.prediction import training as predictor_training
from pgmiss.prediction.target import Target
from pgmiss.prediction.training_set import prepare
from pgmiss.settings import defaults


def changed(array):
    yield array[:1] if array.ndim else array[None]
    yield array[..., :1] if array.ndim > 1 else array[:0]
    for value in (2**30, -(2**30)) if array.dtype.itemsize > 1 else ():
        yield np.full(array.shape, value).astype(array.dtype)
    if array.dtype.kind == "f":
        yield np.full_like(array, np.nan)


def models(panel, everything):
    for name in defaults.METHODS if everything else ("med_impute", "auto", "knn"):
        options = {"max_steps": 5} if name == "multimodal_gru" else {}
        model = imputer_training.train(panel, name, FillPolicy(), options).model
        if name == "mean":
            model.sampler = MultipleImputer.fit(panel, 2, {}, 0, None)
        yield name, model
    for name in defaults.PREDICTORS[1:] if everything else ():
        training_set = prepare(panel, Target("bmi", ahead=True), name, {})
        yield name, predictor_training.train(training_set).model


def use(model, panel):
    if hasattr(model, "predict"):
        return model.predict(panel)
    fills = model.fill(panel)
    return model.sampler and model.sampler.draw(panel, fills)


def main(everything):
    warnings.simplefilter("ignore")
    frame = pgmiss.make_cohort(90, 5)[["patient", "seen_on", "bmi", "glucose", "smoking"]]
    layout = Roles("patient", "seen_on").settle(frame)
    panel, later = (layout.read(rows)[0] for rows in (frame, frame[1:40]))
    for name, model in models(panel, everything):
        tensors = safetensors.numpy.load(model.to_bytes())
        for key in {re.sub(r"\d+", "", key): key for key in sorted(tensors, reverse=True)}.values():
            for at, array in enumerate(changed(tensors[key])):
                print(name, key, at, flush=True)
                try:
                    use(
                        type(model).from_bytes(
                            safetensors.numpy.save(tensors | {key: array.copy()})
                        ),
                        later,
                    )
                except Exception:
                    pass


if __name__ == "__main__":
    main(sys.argv[1] == "all")
