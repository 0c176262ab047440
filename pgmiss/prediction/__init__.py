"""Predicting an outcome from what was known at each row.

In the order that training uses them:

- `target`: which row's outcome each row predicts.
- `families`: all that depends on the type of the outcome.
- `entries` and `features`: a panel as the predictors see it.
- `training_set` and `leaks`: the checks, and the sample to train on.
- `predictors` and `blend`: the learners, and their calibrated combination.
- `splits`, `validation` and `scoring`: held-out predictions and their errors.
- `gate`: whether a new model is published.
- `training`: runs all of these, and gives a `model.OutcomeModel`.
"""
