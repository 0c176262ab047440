"""Public data sets as they are published, each loaded with options alone."""

import shlex

import pytest

from tests.support.environment import shared

FITBIT = "--kind readings --subject Id"
OXIMETERS = " ".join(f"--map 'SpO2 {n}=spo2@{n}' --map 'Pulse {n}=pulse@{n}'" for n in "1245")
# Each file, its options, and a query with its answer.
LOADS = {
    "pbcseq/pbcseq.csv": (
        "--kind visits --subject id --time day --categorical trt --ordinal stage,edema --carry futime,status",
        "select count(*), count(chol) from pgmiss.d_imputed", (1945, 1124)),
    "framingham/framingham.csv.gz": (
        "--kind visits --subject RANDID --time TIME --categorical SEX,educ",
        'select count(*), count(distinct "RANDID") from pgmiss.d_imputed', (11627, 4434)),
    "soccermon/master_dataset.csv.gz": (
        "--kind surveys --subject player_id --time date --carry injury_within_3d,injury_within_7d,injury_within_14d",
        "select count(*), count(readiness) from pgmiss.d_imputed", (36550, 16997)),
    "lifesnaps/daily_fitbit_sema_df_unprocessed.csv.gz": (
        "--kind visits --subject id --time date --categorical age,bmi,step_goal_label --carry step_goal "
        "--codes nremhr=0 --codes stress_score=0 --codes exertion_points_percentage=0 --codes responsiveness_points_percentage=0",
        "select count(*), bool_or(bmi = '<19') from pgmiss.d_imputed", (7410, True)),
    "covid_ema/clean_ema.csv": (
        "--kind surveys --subject ID --time Scheduled --missing-codes Expired,Canceled --repeats last",
        """select count(*), pg_typeof(min("Duration"))::text, (select count(*) > 0 from pgmiss.skipped_rows) from pgmiss.d_imputed""",
        (4347, "double precision", True)),
    "fitabase/dailyActivity_merged.csv": (
        f"{FITBIT} --time ActivityDate --amount TotalSteps,Calories --not-worn TotalSteps",
        'select count("TotalSteps"), max("ActivityDate")::text from pgmiss.d_dedup', (863, "2016-05-12")),
    "fitabase/hourlySteps_merged.csv": (
        f"{FITBIT} --time ActivityHour --amount StepTotal --duration '1 hour'",
        'select count("StepTotal"), min("ActivityHour")::text from pgmiss.d_dedup', (934, "2016-04-12")),
    "fitabase/sleepDay_merged.csv": (
        "--kind visits --subject Id --time SleepDay",
        'select count(*), max("SleepDay")::date::text from pgmiss.d_imputed', (410, "2016-05-12")),
    "fitabase/weightLogInfo_merged.csv": (
        "--kind visits --subject Id --time Date --carry LogId",
        'select count(*), count("Fat") from pgmiss.d_imputed', (67, 2)),
    "oximeters/oximeters_merged.csv.gz": (
        f"--kind readings --subject subject --time Time --step '1 second' --level spo2,pulse {OXIMETERS} --skip-bad-rows",
        "select count(*), min(content ->> 'Time') from pgmiss.skipped_rows", (6, "Collection Halted")),
    "physionet2012/set-a_long.csv.gz": (
        "--kind readings --subject RecordID --time Time --variable Parameter --value Value --step '1 hour' "
        "--amount Urine --categorical Gender,ICUType,MechVent --level '*' --carry RecordID --missing-codes=-1 "
        "--constant Age,Gender,Height,ICUType --outcome In-hospital_death --until '48 hours' --outcome-file {}/Outcomes-a.txt",
        """select count("Age"), min("Height") > 0 from pgmiss.d_dedup where "RecordID" in (132539, 132540)""", (2, True)),
}  # fmt: skip


@pytest.mark.parametrize("name", LOADS)
def test_a_published_file_loads(cli, sql, name):
    file, (options, query, expected) = shared(f"data/{name}"), LOADS[name]
    cli("load", "d", file, *shlex.split(options.format(file.parent)))
    assert sql(query) == [expected]


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("fitabase/excel_damaged_sleepDay.csv", "--subject Id --time SleepDay", ["mixes day-first", "12/04/2016", "4/13/2016"]),
        ("covid_ema/clean_ema.csv", "--subject ID --time Scheduled", ["'Expired' is not a number", "--missing-codes"]),
        ("lifesnaps/daily_fitbit_sema_df_unprocessed.csv.gz", "--subject id --time date --categorical age", ["'NO_GOAL'", "--missing-codes"]),
    ],
)  # fmt: skip
def test_a_flawed_published_file_is_refused(cli, name, options, said):
    output = cli(
        "load", "d", shared(f"data/{name}"), "--kind", "visits", *options.split(), status=1
    )
    assert [each for each in said if each not in output] == []
