"""Defaults that the CLI shows, kept apart so that showing them imports nothing heavy."""

METHOD = "med_impute"
METHODS = (
    "med_impute",
    "opt_impute",
    "multimodal_gru",
    "fcs",
    "collaborative",
    "regression",
    "knn",
    "mean",
    "subject_mean",
    "last",
    "linear",
)
PREDICTOR = "auto"
PREDICTORS = ("auto", "lstm", "boosted", "logistic", "last")
