"""Settings for surveys and outcomes; predictors among the models; and draws."""

from alembic import op

revision = "0004"
down_revision = "0003"

TABLES = """
alter table pgmiss_private.dataset
    -- For long surveys: the names of the columns of questions and of answers.
    add answer_columns text[],
    -- What is predicted: column, threshold, horizon and so on. NULL with no outcome.
    add outcome jsonb,
    add predictor_id bigint references pgmiss_private.model;

alter table pgmiss_private.dataset_column
    add refused_codes text[],
    add dont_know_codes text[],
    add skip_if text;

alter table pgmiss_private.model
    add is_predictor boolean not null default false,
    -- How many multiple imputations it makes, and what it adds to which variables in them.
    add draws integer not null default 0,
    add shift jsonb not null default '{}';

alter table pgmiss_private.score
    add validation text not null default 'hidden cells',
    drop constraint score_model_id_method_variable_metric_key,
    add unique nulls not distinct (model_id, method, variable, metric, validation);

-- These gain arguments, and would otherwise stay beside their new forms.
drop function if exists pgmiss.attach, pgmiss.set_dataset, pgmiss.set_variable, pgmiss.train,
    pgmiss.schedule, pgmiss_private.train_arguments, pgmiss_private.infer_type,
    pgmiss_private.sync_columns, pgmiss_private.model_to_restore, pgmiss_private.is_gap,
    pgmiss_private.filled_value, pgmiss_private.open_publication;
"""


def upgrade() -> None:
    op.execute(TABLES)
