CREATE VIEW jobs.changed AS
 SELECT subject,
    live.size,
    filled.hash IS NOT NULL AS was_filled
   FROM ( SELECT everyone.subject,
            everyone.hash,
            everyone.last_time,
            everyone.size,
            everyone.outcome
           FROM ( SELECT own.subject,
                    own.hash,
                    own.last_time,
                    own.size,
                    NULL::text AS outcome
                   FROM ( SELECT r.subject,
                            sum(hashfloat8extended(hash_record_extended(ROW(r.finish, r."time",
                                CASE
                                    WHEN r.value::double precision = 'NaN'::double precision THEN NULL::double precision
                                    WHEN r.variable = 'pulse'::text AND (r.value::double precision = ANY ('{-1}'::real[])) THEN NULL::double precision
                                    WHEN r.variable = 'pulse'::text AND (r.unit <> ALL (ARRAY[''::text, 'bpm'::text])) THEN 'NaN'::double precision
                                    WHEN abs(r.value::double precision) > '10000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric::double precision OR date_part('epoch'::text, r.finish) < date_part('epoch'::text, r."time") OR date_part('epoch'::text, r.finish) = 'Infinity'::double precision THEN 'NaN'::double precision
                                    ELSE r.value::double precision
                                END, r.variable COLLATE "C", r.version, r.zone COLLATE "C"), 1::bigint)::double precision, 1::bigint)) AS hash,
                            date_part('epoch'::text, max(r."time")) AS last_time,
                            GREATEST(LEAST((date_part('epoch'::text, max(r."time")) - date_part('epoch'::text, min(r."time"))) / 3600.000000::double precision, '2000000'::numeric::double precision) + 1::double precision, 1::double precision)::bigint AS size
                           FROM pgmiss_private.source_1 r
                          WHERE r.subject IS NOT NULL AND (r.variable = ANY ('{pulse}'::text[]))
                          GROUP BY r.subject) own) everyone) live
     FULL JOIN ( SELECT subjects_1.subject,
            subjects_1.hash,
            subjects_1.last_time,
            subjects_1.outcome
           FROM pgmiss_private.subjects_1) filled USING (subject)
  WHERE live.hash IS DISTINCT FROM filled.hash OR live.outcome IS DISTINCT FROM filled.outcome;

CREATE VIEW jobs.digest AS
 SELECT subject,
    hash,
    last_time,
    size,
    NULL::text AS outcome
   FROM ( SELECT r.subject,
            sum(hashfloat8extended(hash_record_extended(ROW(r.finish, r."time",
                CASE
                    WHEN r.value::double precision = 'NaN'::double precision THEN NULL::double precision
                    WHEN r.variable = 'pulse'::text AND (r.value::double precision = ANY ('{-1}'::real[])) THEN NULL::double precision
                    WHEN r.variable = 'pulse'::text AND (r.unit <> ALL (ARRAY[''::text, 'bpm'::text])) THEN 'NaN'::double precision
                    WHEN abs(r.value::double precision) > '10000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric::double precision OR date_part('epoch'::text, r.finish) < date_part('epoch'::text, r."time") OR date_part('epoch'::text, r.finish) = 'Infinity'::double precision THEN 'NaN'::double precision
                    ELSE r.value::double precision
                END, r.variable COLLATE "C", r.version, r.zone COLLATE "C"), 1::bigint)::double precision, 1::bigint)) AS hash,
            date_part('epoch'::text, max(r."time")) AS last_time,
            GREATEST(LEAST((date_part('epoch'::text, max(r."time")) - date_part('epoch'::text, min(r."time"))) / 3600.000000::double precision, '2000000'::numeric::double precision) + 1::double precision, 1::double precision)::bigint AS size
           FROM pgmiss_private.source_1 r
          WHERE r.subject IS NOT NULL AND (r.variable = ANY ('{pulse}'::text[]))
          GROUP BY r.subject) own;

CREATE VIEW jobs.input AS
 SELECT subject AS subject_key,
    "time" AS time_key,
    subject::text AS subject,
    date_part('epoch'::text, "time") / 86400::double precision AS "time",
    c3
   FROM ( SELECT rows_1.subject,
            rows_1."time",
                CASE
                    WHEN rows_1.c3 = 'NaN'::double precision THEN NULL::double precision
                    ELSE rows_1.c3
                END AS c3
           FROM pgmiss_private.rows_1) r;

CREATE VIEW jobs.mice AS
 SELECT k.draw AS ".imp",
    row_number() OVER (PARTITION BY k.draw ORDER BY r.subject, r."time") AS ".id",
    r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::double precision
        END AS pulse
   FROM pgmiss_private.rows_1 r
     CROSS JOIN ( SELECT 0 AS draw
        UNION ALL
         SELECT drawn_1.draw
           FROM pgmiss_private.drawn_1) k
     LEFT JOIN pgmiss_private.draws_1 f ON f.subject = r.subject AND f."time" = r."time" AND f.draw = k.draw
  ORDER BY k.draw, (row_number() OVER (PARTITION BY k.draw ORDER BY r.subject, r."time"));

CREATE VIEW pgmiss.d_agreement WITH (security_invoker=true) AS
 SELECT
        CASE pair.variable
            WHEN 3 THEN 'pulse'::text
            ELSE NULL::text
        END AS variable,
    pair.device,
    pair.other_device,
    count(DISTINCT everyone.subject) AS subjects,
    count(*) AS periods,
    avg(pair.difference) AS bias,
    avg(pair.difference) - 1.96::double precision * stddev(pair.difference) AS lower_limit,
    avg(pair.difference) + 1.96::double precision * stddev(pair.difference) AS upper_limit
   FROM ( SELECT given.subject,
            pgmiss_private.mark_conflicts(ROW(array_agg(given.variable), array_agg(given.start), array_agg(given.finish), array_agg(''::text), array_agg(given.x), array_agg(given.version), array_agg(NULLIF(given.zone, ''::text)), min(given.start), max(given.start), max(given.finish), NULL::integer[], bool_or((given.variable = ANY ('{}'::integer[])) AND (given.finish > given.start) IS NOT TRUE))::pgmiss_private.readings) AS readings
           FROM ( SELECT source_1.subject,
                    array_position('{NULL,NULL,pulse}'::text[], source_1.variable) AS variable,
                    date_part('epoch'::text, source_1."time") AS start,
                        CASE
                            WHEN date_part('epoch'::text, source_1.finish) >= date_part('epoch'::text, source_1."time") AND date_part('epoch'::text, source_1.finish) < 'Infinity'::double precision THEN date_part('epoch'::text, source_1.finish)
                            ELSE NULL::double precision
                        END AS finish,
                        CASE
                            WHEN source_1.value::double precision = 'NaN'::double precision THEN NULL::double precision
                            WHEN source_1.variable = 'pulse'::text AND (source_1.value::double precision = ANY ('{-1}'::real[])) THEN NULL::double precision
                            WHEN source_1.variable = 'pulse'::text AND (source_1.unit <> ALL (ARRAY[''::text, 'bpm'::text])) THEN 'NaN'::double precision
                            WHEN abs(source_1.value::double precision) > '10000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric::double precision OR date_part('epoch'::text, source_1.finish) < date_part('epoch'::text, source_1."time") OR date_part('epoch'::text, source_1.finish) = 'Infinity'::double precision THEN 'NaN'::double precision
                            ELSE source_1.value::double precision
                        END AS x,
                    source_1.version::double precision AS version,
                    source_1.zone
                   FROM pgmiss_private.source_1
                  WHERE source_1.subject IS NOT NULL AND abs(date_part('epoch'::text, source_1."time")) < 'Infinity'::double precision
                  ORDER BY source_1.subject) given
          WHERE given.variable IS NOT NULL
          GROUP BY given.subject) everyone,
    LATERAL pgmiss_private.differences(everyone.readings, '(01:00:00,3600.000000,UTC,{},{},{},{},{},"{mean,mean,mean}","{NULL,NULL,NULL}",,,{},{},{},{},"{NULL,NULL,NULL}")'::pgmiss_private.merging) pair(variable, device, other_device, difference)
  GROUP BY pair.variable, pair.device, pair.other_device;
-- One row for each variable and pair of devices: Bland and Altman's bias and limits of agreement.
-- variable: The variable.
-- device: One device.
-- other_device: The other.
-- subjects: How many subjects had both.
-- periods: In how many periods both measured the same time.
-- bias: The mean of device minus other_device.
-- lower_limit: Bias minus 1.96 standard deviations.
-- upper_limit: Bias plus 1.96 standard deviations.

CREATE VIEW pgmiss.d_by_period WITH (security_invoker=true) AS
 SELECT "time" AS day,
    count(DISTINCT subject) AS subject_count,
    count(*) AS row_count,
    count(*) FILTER (WHERE NOT c3 IS NULL) AS entry_count,
    sum(0) AS missing_count,
    sum(0)::double precision / NULLIF(sum(0), 0)::double precision AS missing_share
   FROM pgmiss_private.rows_1 r
  GROUP BY "time";
-- One row for each period: how much is missing.
-- day: The start of a step. With none, the day of a timestamp, or the time.
-- subject_count: How many subjects have a row in it.
-- row_count: How many rows there are. With a step, skipped periods count.
-- entry_count: How many of them have an answer.
-- missing_count: The sum of the rows' missing_count.
-- missing_share: That, as a share of the cells that apply.

CREATE VIEW pgmiss.d_by_question WITH (security_invoker=true) AS
 SELECT question.name AS variable,
    counts.total - question.missing - question.skipped AS observed_count,
    question.missing AS missing_count,
    question.missing::double precision / NULLIF(counts.total - question.skipped, 0)::double precision AS missing_share,
    question.refused AS refused_count,
    question.dont_know AS dont_know_count,
    question.skipped AS not_applicable_count
   FROM ( SELECT count(*) AS total,
            ARRAY[count(*) FILTER (WHERE r.c3 IS NULL)] AS m,
            ARRAY[0::bigint] AS s,
            ARRAY[0::bigint] AS r,
            ARRAY[0::bigint] AS k
           FROM pgmiss_private.rows_1 r) counts,
    LATERAL UNNEST('{pulse}'::text[], counts.m, counts.s, counts.r, counts.k) question(name, missing, skipped, refused, dont_know);
-- One row for each variable: how much of it is missing, and why.
-- variable: The variable.
-- observed_count: How many rows have it.
-- missing_count: How many rows to which it applies lack it.
-- missing_share: That, as a share of the rows to which it applies.
-- refused_count: How many of the missing were refused.
-- dont_know_count: How many of the missing were answered with don't know.
-- not_applicable_count: To how many rows it does not apply.

CREATE VIEW pgmiss.d_by_subject WITH (security_invoker=true) AS
 SELECT subject AS id,
    count(*) AS row_count,
    count(*) FILTER (WHERE NOT c3 IS NULL) AS entry_count,
    sum(0) AS missing_count,
    sum(0)::double precision / NULLIF(sum(0), 0)::double precision AS missing_share,
    min("time") FILTER (WHERE NOT c3 IS NULL) AS first_entry_at,
    max("time") FILTER (WHERE NOT c3 IS NULL) AS last_entry_at
   FROM pgmiss_private.rows_1 r
  GROUP BY subject;
-- One row for each subject: how much is missing.
-- id: The subject.
-- row_count: How many rows there are. With a step, skipped periods count.
-- entry_count: How many of them have an answer.
-- missing_count: The sum of the rows' missing_count.
-- missing_share: That, as a share of the cells that apply.
-- first_entry_at: The time of its first answer.
-- last_entry_at: The time of its last answer.

CREATE VIEW pgmiss.d_cells WITH (security_invoker=true) AS
 SELECT r.subject AS id,
    r."time" AS day,
    cell.variable,
    cell.value,
    cell.value_text,
        CASE
            WHEN cell.conflict THEN 'conflict'::text
            WHEN NOT cell.empty THEN 'observed'::text
            WHEN NOT cell.gap THEN 'not applicable'::text
            WHEN cell.reason = 1 THEN 'refused'::text
            WHEN cell.reason = 2 THEN 'don''t know'::text
            WHEN cell.reason = 3 THEN 'suspect code'::text
            WHEN cell.reason = 4 THEN 'censored'::text
            ELSE COALESCE(origin.status, 'pending'::text)
        END AS status,
    origin.method,
        CASE
            WHEN origin.method IS NOT NULL THEN f.model_id
            ELSE NULL::bigint
        END AS model_id,
        CASE
            WHEN cell.gap THEN LEAST(cell.lower, cell.value + 0::double precision * cell.lower)
            ELSE NULL::double precision
        END AS lower,
        CASE
            WHEN cell.gap THEN GREATEST(cell.upper, cell.value + 0::double precision * cell.upper)
            ELSE NULL::double precision
        END AS upper,
        CASE
            WHEN cell.gap THEN cell.probability
            ELSE NULL::real
        END AS probability
   FROM pgmiss_private.rows_1 r
     LEFT JOIN pgmiss_private.fills_1 f ON f.subject = r.subject AND f."time" = r."time"
     LEFT JOIN pgmiss_private.bounds_1 b ON b.subject = r.subject AND b."time" = r."time"
     CROSS JOIN LATERAL ( VALUES ('pulse'::text,
                CASE
                    WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
                    ELSE NULL::double precision
                END,NULL::text,r.c3 IS NULL AND NOT r.x3,r.x3,f.o3,NULL::real,r.c3 IS NULL,NULL::smallint,b.l3,b.u3)) cell(variable, value, value_text, gap, conflict, code, probability, empty, reason, lower, upper)
     LEFT JOIN pgmiss_private.origin ON cell.gap AND origin.code = cell.code;
-- One row for each subject, time and variable: the value, and where it came from.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- variable: The variable.
-- value: The value as a number: 1 or 0 for a boolean, and NULL for text. See value_text.
-- value_text: The level of a categorical or ordinal variable: its label, if it has one. NULL where the value is a chance of 1.
-- status: observed; imputed; refused, don't know, suspect code or censored, whose value is imputed too; or why there is no value: not applicable, not measured, blank unexplained, pending (until the next refresh, or for a role that cannot read all of the subject's rows), never observed, not yet known, beyond max gap, or conflict (rows disagree).
-- method: The method that made an imputed value.
-- model_id: The model that made an imputed value. See pgmiss.models.
-- lower: The low end of an imputed number's 90% interval, calibrated on hidden cells.
-- upper: The high end of that interval.
-- probability: The chance that an imputed category is right, calibrated on hidden cells.

CREATE VIEW pgmiss.d_dedup WITH (security_invoker=true) AS
 SELECT subject AS id,
    "time" AS day,
    c3 AS pulse
   FROM pgmiss_private.rows_1 r;
-- One row for each subject and period, with the devices' readings merged. Nothing is filled.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- pulse: The period's level, in bpm. NULL where nothing was observed.

CREATE VIEW pgmiss.d_dedup_cells WITH (security_invoker=true) AS
 SELECT r.subject AS id,
    r."time" AS day,
        CASE cell.place
            WHEN 3 THEN 'pulse'::text
            ELSE NULL::text
        END AS variable,
        CASE
            WHEN cell.side IS NULL THEN NULLIF(cell.x, 'NaN'::double precision)
            ELSE NULL::double precision
        END AS value,
        CASE
            WHEN cell.x = 'NaN'::double precision THEN 'conflict'::text
            WHEN cell.x IS NULL THEN 'too little coverage'::text
            WHEN cell.side IS NOT NULL THEN 'censored'::text
            ELSE 'observed'::text
        END AS status,
    cell.devices AS device_count,
    NULLIF(cell.spread, 'NaN'::double precision) AS spread,
    cell.coverage,
        CASE cell.place
            WHEN 3 THEN 'mean'::text
            ELSE NULL::text
        END AS rule
   FROM ( SELECT everyone.subject,
            to_timestamp(merge.label) AS "time",
            merge.variables,
            merge.numbers,
            merge.devices,
            merge.spreads,
            merge.coverages,
            merge.sides
           FROM ( SELECT given.subject,
                    pgmiss_private.mark_conflicts(ROW(array_agg(given.variable), array_agg(given.start), array_agg(given.finish), array_agg(''::text), array_agg(given.x), array_agg(given.version), array_agg(NULLIF(given.zone, ''::text)), min(given.start), max(given.start), max(given.finish), NULL::integer[], bool_or((given.variable = ANY ('{}'::integer[])) AND (given.finish > given.start) IS NOT TRUE))::pgmiss_private.readings) AS readings
                   FROM ( SELECT source_1.subject,
                            array_position('{NULL,NULL,pulse}'::text[], source_1.variable) AS variable,
                            date_part('epoch'::text, source_1."time") AS start,
                                CASE
                                    WHEN date_part('epoch'::text, source_1.finish) >= date_part('epoch'::text, source_1."time") AND date_part('epoch'::text, source_1.finish) < 'Infinity'::double precision THEN date_part('epoch'::text, source_1.finish)
                                    ELSE NULL::double precision
                                END AS finish,
                                CASE
                                    WHEN source_1.value::double precision = 'NaN'::double precision THEN NULL::double precision
                                    WHEN source_1.variable = 'pulse'::text AND (source_1.value::double precision = ANY ('{-1}'::real[])) THEN NULL::double precision
                                    WHEN source_1.variable = 'pulse'::text AND (source_1.unit <> ALL (ARRAY[''::text, 'bpm'::text])) THEN 'NaN'::double precision
                                    WHEN abs(source_1.value::double precision) > '10000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric::double precision OR date_part('epoch'::text, source_1.finish) < date_part('epoch'::text, source_1."time") OR date_part('epoch'::text, source_1.finish) = 'Infinity'::double precision THEN 'NaN'::double precision
                                    ELSE source_1.value::double precision
                                END AS x,
                            source_1.version::double precision AS version,
                            source_1.zone
                           FROM pgmiss_private.source_1
                          WHERE source_1.subject IS NOT NULL AND abs(date_part('epoch'::text, source_1."time")) < 'Infinity'::double precision
                          ORDER BY source_1.subject) given
                  WHERE given.variable IS NOT NULL
                  GROUP BY given.subject) everyone,
            LATERAL pgmiss_private.merge(everyone.readings, '(01:00:00,3600.000000,UTC,{},{},{},{},{},"{mean,mean,mean}","{NULL,NULL,NULL}",,,{},{},{},{},"{NULL,NULL,NULL}")'::pgmiss_private.merging) merge(label, variables, numbers, devices, spreads, coverages, sides)) r,
    LATERAL UNNEST(r.variables, r.numbers, r.devices, r.spreads, r.coverages, r.sides) cell(place, x, devices, spread, coverage, side);
-- One row for each subject, period and variable that has a reading: how its value was made.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- variable: The variable.
-- value: The merged value.
-- status: observed; too little coverage; censored: every reading lies beyond a limit; or conflict: a reading cannot be used, two of one device disagree, or devices are on different scales.
-- device_count: How many devices gave a value. With 0, the value is what having no record means.
-- spread: The highest device's value minus the lowest's. For an amount, where they cover the same time.
-- coverage: The share of the period that readings cover, from 0 to 1. NULL if that is unknown.
-- rule: How devices were merged.

CREATE VIEW pgmiss.d_draws WITH (security_invoker=true) AS
 SELECT k.draw,
    r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::double precision
        END AS pulse,
    r.c3 IS NULL AND NOT r.x3 AND f.f3 IS NOT NULL AS pulse_imputed
   FROM pgmiss_private.rows_1 r
     CROSS JOIN pgmiss_private.drawn_1 k
     LEFT JOIN pgmiss_private.draws_1 f ON f.subject = r.subject AND f."time" = r."time" AND f.draw = k.draw;
-- One row for each draw, subject and time. Analyse each draw, and pool the results. Empty unless trained with draws.
-- draw: The imputation, from 1.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- pulse: Continuous, in bpm. Observed, or an estimate where pulse_imputed is true.
-- pulse_imputed: True where pulse is an estimate and was not observed.

CREATE VIEW pgmiss.d_forecast WITH (security_invoker=true) AS
 SELECT subject AS id,
    variable,
    "time" AS as_of,
    steps_ahead,
    target_time,
    value,
    lower,
    upper,
    model_id,
    probability,
    value_text,
    probabilities
   FROM ( SELECT r_1.subject,
            r_1."time",
                CASE r_1.place
                    WHEN 3 THEN 'pulse'::text
                    ELSE NULL::text
                END AS variable,
            r_1.steps_ahead,
            r_1."time" + r_1.periods_ahead::double precision * '01:00:00'::interval AS target_time,
            r_1.value,
            r_1.lower,
            r_1.upper,
            r_1.model_id,
            NULL::real AS probability,
            NULL::text AS value_text,
            NULL::jsonb AS probabilities
           FROM pgmiss_private.forecasts_1 r_1
        UNION ALL
         SELECT r_1.subject,
            r_1."time",
            'pulse'::text AS variable,
            NULL::integer AS steps_ahead,
            r_1."time" + 1::double precision * '02:00:00'::interval AS target_time,
            r_1.value,
            r_1.lower,
            r_1.upper,
            r_1.model_id,
            r_1.probability,
            r_1.value_text,
            r_1.probabilities
           FROM pgmiss_private.predictions_1 r_1
          WHERE r_1.latest) r
  WHERE (EXISTS ( SELECT
           FROM pgmiss_private.source_1 source
          WHERE source.subject = r.subject));
-- Each subject's latest prediction of the outcome; and for readings under multimodal_gru, three steps of each variable.
-- id: The subject.
-- variable: The variable, or the outcome with its threshold.
-- as_of: The last row that the forecast read.
-- steps_ahead: 1, 2 or 3 of a reading's own steps. NULL for an outcome.
-- target_time: The time that is forecast. NULL for the next entry, and for a subject's outcome.
-- value: The forecast. For a yes or no, 1 or 0.
-- lower: The low end of a number's 90% interval, from held-out errors.
-- upper: The high end of that interval.
-- model_id: The model that made it.
-- probability: For a yes or no, the chance of yes; for two levels, of the one in the model's summary, as probability_of; for more, of the likeliest.
-- value_text: The forecast, if it is a level in words.
-- probabilities: Each level's chance, unless the outcome is a yes or no, or a number.

CREATE VIEW pgmiss.d_imputed WITH (security_invoker=true) AS
 SELECT r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::double precision
        END AS pulse,
    r.c3 IS NULL AND NOT r.x3 AND f.f3 IS NOT NULL AS pulse_imputed
   FROM pgmiss_private.rows_1 r
     LEFT JOIN pgmiss_private.fills_1 f ON f.subject = r.subject AND f."time" = r."time";
-- One row for each subject and time, with gaps filled. Each _imputed flag marks an estimate.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- pulse: Continuous, in bpm. Observed, or an estimate where pulse_imputed is true.
-- pulse_imputed: True where pulse is an estimate and was not observed.

CREATE VIEW pgmiss.d_issued WITH (security_invoker=true) AS
 SELECT subject AS id,
    variable,
    "time" AS as_of,
    target_time,
    value,
    lower,
    upper,
    model_id,
    probability,
    value_text,
    probabilities,
    issued_at
   FROM pgmiss_private.issued_1 r
  WHERE retired IS DISTINCT FROM 'replaced'::text AND (EXISTS ( SELECT
           FROM pgmiss_private.source_1 source
          WHERE source.subject = r.subject));
-- Every forecast of the outcome that NAME_forecast has shown for the subjects in the source.
-- id: The subject.
-- variable: The variable, or the outcome with its threshold.
-- as_of: The last row that the forecast read.
-- target_time: The time that is forecast. NULL for the next entry, and for a subject's outcome.
-- value: The forecast. For a yes or no, 1 or 0.
-- lower: The low end of a number's 90% interval, from held-out errors.
-- upper: The high end of that interval.
-- model_id: The model that made it.
-- probability: For a yes or no, the chance of yes; for two levels, of the one in the model's summary, as probability_of; for more, of the likeliest.
-- value_text: The forecast, if it is a level in words.
-- probabilities: Each level's chance, unless the outcome is a yes or no, or a number.
-- issued_at: When it was published.

CREATE VIEW pgmiss.d_missingness WITH (security_invoker=true) AS
 SELECT subject AS id,
    "time" AS day,
    0 AS missing_count,
    0::double precision / NULLIF(0, 0)::double precision AS missing_share,
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::timestamp with time zone
        END - lag(
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::timestamp with time zone
        END) OVER (PARTITION BY subject ORDER BY "time") AS time_since_previous,
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::timestamp with time zone
        END - max(
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::timestamp with time zone
        END) FILTER (WHERE NOT c3 IS NULL) OVER (PARTITION BY subject ORDER BY "time" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS time_since_entry,
    (number - 1 - max(number) FILTER (WHERE NOT c3 IS NULL) OVER (PARTITION BY subject ORDER BY "time" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))::integer AS skipped_periods,
    substr(max(tagged) OVER (PARTITION BY subject ORDER BY "time" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 11)::double precision AS lagged_outcome,
    c3 IS NULL AS pulse_missing
   FROM ( SELECT r_1.subject,
            r_1."time",
            r_1.c3,
            r_1.x3,
            row_number() OVER w AS number,
            (lpad(row_number() OVER w::text, 10, '0'::text) || r_1.c3::text) COLLATE "C" AS tagged
           FROM pgmiss_private.rows_1 r_1
          WINDOW w AS (PARTITION BY r_1.subject ORDER BY r_1."time")) r;
-- One row for each subject and time: what was not observed. Needs no model.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- missing_count: How many variables that apply were not observed, the outcome aside.
-- missing_share: missing_count over the number of those variables, from 0 to 1.
-- time_since_previous: The time since the subject's previous row. NULL on the first.
-- time_since_entry: The time since the subject's last earlier row with an answer. NULL until there is one.
-- skipped_periods: How many empty rows lie between that row and this. With a step, each skipped period has one.
-- lagged_outcome: The last earlier value of pulse, before any threshold. NULL until there is one.
-- pulse_missing: True where pulse applies and was not observed.

CREATE VIEW pgmiss.d_patterns WITH (security_invoker=true) AS
 SELECT concat_ws(', '::text, VARIADIC array_remove(ARRAY[
        CASE
            WHEN substr(pattern, 1, 1) = '1'::text THEN 'pulse'::text
            ELSE NULL::text
        END], NULL::text)) AS missing,
    length(replace(pattern, '0'::text, ''::text)) AS missing_count,
    count(*) AS row_count,
    count(*)::double precision / sum(count(*)) OVER ()::double precision AS row_share,
    count(DISTINCT subject) AS subject_count
   FROM ( SELECT r_1.subject,
            array_to_string(ARRAY[
                CASE
                    WHEN r_1.c3 IS NULL THEN '1'::text
                    ELSE '0'::text
                END], ''::text) COLLATE "C" AS pattern
           FROM pgmiss_private.rows_1 r_1) r
  GROUP BY pattern
  ORDER BY (count(*)) DESC, pattern;
-- One row for each set of variables that are missing together, commonest first.
-- missing: The missing variables. Empty for complete rows.
-- missing_count: How many they are.
-- row_count: How many rows lack just these.
-- row_share: That, as a share of all rows.
-- subject_count: How many subjects have such a row.

CREATE VIEW pgmiss.d_predicted WITH (security_invoker=true) AS
 SELECT r.subject AS id,
    r."time" AS day,
    p.value AS prediction,
    p.probability,
    r.observed,
    r."time" + 1::double precision * '02:00:00'::interval AS target_time,
    p.trained_on,
    p.model_id,
        CASE
            WHEN NOT r.entry THEN 'no entry'::text
            WHEN p.model_id IS NULL THEN 'pending'::text
            ELSE 'predicted'::text
        END AS status,
    p.lower,
    p.upper,
    p.probabilities
   FROM ( SELECT r_1.subject,
            r_1."time",
            NOT r_1.c3 IS NULL AS entry,
            substr(
                CASE
                    WHEN (max(date_part('epoch'::text, r_1."time") / 86400::double precision) FILTER (WHERE r_1.tagged IS NOT NULL) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.06254166666666666 FOLLOWING AND 0.08333333333333333 FOLLOWING) + min(date_part('epoch'::text, r_1."time") / 86400::double precision) FILTER (WHERE r_1.tagged IS NOT NULL) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.08333333333333333 FOLLOWING AND 0.104125 FOLLOWING)) < (2::double precision * (date_part('epoch'::text, r_1."time") / 86400::double precision + 0.08333333333333333::double precision) - 0.00000020791666666666668::double precision) THEN min(r_1.tagged) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.08333333333333333 FOLLOWING AND 0.104125 FOLLOWING)
                    ELSE COALESCE(max(r_1.tagged) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.06254166666666666 FOLLOWING AND 0.08333333333333333 FOLLOWING), min(r_1.tagged) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.08333333333333333 FOLLOWING AND 0.104125 FOLLOWING))
                END, 11)::double precision AS observed,
            date_part('epoch'::text, r_1."time") / 86400::double precision - min(date_part('epoch'::text, r_1."time") / 86400::double precision) OVER (PARTITION BY r_1.subject) AS elapsed
           FROM ( SELECT r_2.subject,
                    r_2."time",
                    r_2.c3,
                    r_2.x3,
                    row_number() OVER w AS number,
                    (lpad(row_number() OVER w::text, 10, '0'::text) || r_2.c3::text) COLLATE "C" AS tagged
                   FROM pgmiss_private.rows_1 r_2
                  WINDOW w AS (PARTITION BY r_2.subject ORDER BY r_2."time")) r_1) r
     LEFT JOIN pgmiss_private.predictions_1 p ON p.subject = r.subject AND p."time" = r."time" AND r.entry;
-- One row for each subject and time: the prediction of pulse, from that row and earlier ones.
-- id: The subject.
-- day: The start of a period of 01:00:00, in UTC.
-- prediction: The number, or the likeliest level. For a yes or no, 1 or 0.
-- probability: For a yes or no, the chance of yes; for two levels, of the one in the model's summary, as probability_of; for more, of the likeliest.
-- observed: What the prediction is about, as it turned out. NULL while that is unknown.
-- target_time: The time that is predicted. NULL for the next entry, and for a subject's outcome.
-- trained_on: True if the model learned from this outcome, which flatters it. Judge by the others.
-- model_id: The model that made it. See pgmiss.models.
-- status: predicted; pending (until the next refresh, or for a role that cannot read all of the subject's rows); or no entry, for a row with no answer.
-- lower: The low end of a number's 90% interval, from errors on unseen subjects.
-- upper: The high end of that interval.
-- probabilities: Each level's chance, unless the outcome is a yes or no, or a number.

CREATE TABLE pgmiss_private.bounds_1 (
    subject integer,
    "time" timestamp with time zone,
    l3 double precision,
    u3 double precision
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX bounds_1_pkey ON pgmiss_private.bounds_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.bounds_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(bounds_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::integer) AS may_read_1))
END;

CREATE TABLE pgmiss_private.drawn_1 (
    draw integer
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX drawn_1_pkey ON pgmiss_private.drawn_1 USING btree (draw);

CREATE TABLE pgmiss_private.draws_1 (
    subject integer,
    "time" timestamp with time zone,
    draw integer,
    f3 double precision
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX draws_1_pkey ON pgmiss_private.draws_1 USING btree (subject, "time", draw);
CREATE POLICY visible_in_source ON pgmiss_private.draws_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(draws_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::integer) AS may_read_1))
END;

CREATE TABLE pgmiss_private.fills_1 (
    subject integer,
    "time" timestamp with time zone,
    model_id bigint,
    f3 double precision,
    o3 smallint
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX fills_1_pkey ON pgmiss_private.fills_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.fills_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(fills_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::integer) AS may_read_1))
END;

CREATE TABLE pgmiss_private.forecasts_1 (
    subject integer,
    "time" timestamp with time zone,
    model_id bigint,
    place integer,
    steps_ahead integer,
    periods_ahead integer,
    value double precision,
    lower double precision,
    upper double precision
) WITH (vacuum_truncate=false); -- replica identity full
CREATE INDEX forecasts_1_subject_idx ON pgmiss_private.forecasts_1 USING btree (subject);
CREATE POLICY visible_in_source ON pgmiss_private.forecasts_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(forecasts_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::integer) AS may_read_1))
END;

CREATE TABLE pgmiss_private.issued_1 (
    subject integer,
    "time" timestamp with time zone,
    target_time timestamp with time zone,
    issued_at timestamp with time zone,
    variable text,
    model_id bigint,
    value double precision,
    lower double precision,
    upper double precision,
    probability real,
    value_text text,
    probabilities jsonb,
    last_time double precision,
    hash numeric,
    retired text
) WITH (vacuum_truncate=false); -- replica identity full
CREATE INDEX issued_1_subject_issued_at_idx ON pgmiss_private.issued_1 USING btree (subject, issued_at);
CREATE POLICY visible_in_source ON pgmiss_private.issued_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR retired IS NULL AND
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(issued_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::integer) AS may_read_1))
END;

CREATE OR REPLACE FUNCTION pgmiss_private.may_read_1(integer)
 RETURNS SETOF integer
 LANGUAGE sql
 STABLE PARALLEL SAFE COST 1 ROWS 1
 SET jit TO 'off'
BEGIN ATOMIC
 SELECT readable_1.subject
    FROM pgmiss_private.readable_1
   WHERE ($1 IS NULL)
 UNION ALL
  SELECT readable_1.subject
    FROM pgmiss_private.readable_1
   WHERE (readable_1.subject = $1);
END;

CREATE TABLE pgmiss_private.predictions_1 (
    subject integer,
    "time" timestamp with time zone,
    model_id bigint,
    value double precision,
    lower double precision,
    upper double precision,
    probability real,
    trained_on boolean,
    latest boolean,
    value_text text,
    probabilities jsonb
) WITH (vacuum_truncate=false);
CREATE INDEX predictions_1_subject_idx ON pgmiss_private.predictions_1 USING btree (subject) WHERE latest;
CREATE UNIQUE INDEX predictions_1_pkey ON pgmiss_private.predictions_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.predictions_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(predictions_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::integer) AS may_read_1))
END;

CREATE VIEW pgmiss_private.readable_1 WITH (security_invoker=true) AS
 SELECT filled.subject
   FROM pgmiss_private.subjects_1 filled
     JOIN pgmiss_private.source_1 r ON r.subject = filled.subject
  WHERE r.subject IS NOT NULL AND (r.variable = ANY ('{pulse}'::text[])) AND (date_part('epoch'::text, r."time") > filled.last_time) IS NOT TRUE
  GROUP BY filled.subject, filled.hash
 HAVING sum(hashfloat8extended(hash_record_extended(ROW(r.finish, r."time",
        CASE
            WHEN r.value::double precision = 'NaN'::double precision THEN NULL::double precision
            WHEN r.variable = 'pulse'::text AND (r.value::double precision = ANY ('{-1}'::real[])) THEN NULL::double precision
            WHEN r.variable = 'pulse'::text AND (r.unit <> ALL (ARRAY[''::text, 'bpm'::text])) THEN 'NaN'::double precision
            WHEN abs(r.value::double precision) > '10000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric::double precision OR date_part('epoch'::text, r.finish) < date_part('epoch'::text, r."time") OR date_part('epoch'::text, r.finish) = 'Infinity'::double precision THEN 'NaN'::double precision
            ELSE r.value::double precision
        END, r.variable COLLATE "C", r.version, r.zone COLLATE "C"), 1::bigint)::double precision, 1::bigint)) = filled.hash;

CREATE VIEW pgmiss_private.rows_1 WITH (security_invoker=true) AS
 SELECT subject,
    "time",
    NULLIF(c3, 'NaN'::double precision) AS c3,
    (c3 = 'NaN'::double precision) IS TRUE AS x3
   FROM ( SELECT everyone.subject,
            to_timestamp(merge.label) AS "time",
            merge.numbers[array_position(merge.variables, 3)] AS c3
           FROM ( SELECT given.subject,
                    pgmiss_private.mark_conflicts(ROW(array_agg(given.variable), array_agg(given.start), array_agg(given.finish), array_agg(''::text), array_agg(given.x), array_agg(given.version), array_agg(NULLIF(given.zone, ''::text)), min(given.start), max(given.start), max(given.finish), NULL::integer[], bool_or((given.variable = ANY ('{}'::integer[])) AND (given.finish > given.start) IS NOT TRUE))::pgmiss_private.readings) AS readings
                   FROM ( SELECT source_1.subject,
                            array_position('{NULL,NULL,pulse}'::text[], source_1.variable) AS variable,
                            date_part('epoch'::text, source_1."time") AS start,
                                CASE
                                    WHEN date_part('epoch'::text, source_1.finish) >= date_part('epoch'::text, source_1."time") AND date_part('epoch'::text, source_1.finish) < 'Infinity'::double precision THEN date_part('epoch'::text, source_1.finish)
                                    ELSE NULL::double precision
                                END AS finish,
                                CASE
                                    WHEN source_1.value::double precision = 'NaN'::double precision THEN NULL::double precision
                                    WHEN source_1.variable = 'pulse'::text AND (source_1.value::double precision = ANY ('{-1}'::real[])) THEN NULL::double precision
                                    WHEN source_1.variable = 'pulse'::text AND (source_1.unit <> ALL (ARRAY[''::text, 'bpm'::text])) THEN 'NaN'::double precision
                                    WHEN abs(source_1.value::double precision) > '10000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric::double precision OR date_part('epoch'::text, source_1.finish) < date_part('epoch'::text, source_1."time") OR date_part('epoch'::text, source_1.finish) = 'Infinity'::double precision THEN 'NaN'::double precision
                                    ELSE source_1.value::double precision
                                END AS x,
                            source_1.version::double precision AS version,
                            source_1.zone
                           FROM pgmiss_private.source_1
                          WHERE source_1.subject IS NOT NULL AND abs(date_part('epoch'::text, source_1."time")) < 'Infinity'::double precision
                          ORDER BY source_1.subject) given
                  WHERE given.variable IS NOT NULL
                  GROUP BY given.subject) everyone,
            LATERAL pgmiss_private.merge(everyone.readings, '(01:00:00,3600.000000,UTC,{},{},{},{},{},"{mean,mean,mean}","{NULL,NULL,NULL}",,,{},{},{},{},"{NULL,NULL,NULL}")'::pgmiss_private.merging) merge(label, variables, numbers, devices, spreads, coverages, sides)) wide;

CREATE VIEW pgmiss_private.source_1 WITH (security_invoker=true) AS
 SELECT day AS "time",
    unit,
    zone,
    value,
    end_time AS finish,
    id AS subject,
    sent AS version,
    variable
   FROM feed;

CREATE TABLE pgmiss_private.subjects_1 (
    subject integer,
    hash numeric,
    last_time double precision,
    outcome text
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX subjects_1_pkey ON pgmiss_private.subjects_1 USING btree (subject);
CREATE POLICY visible_in_source ON pgmiss_private.subjects_1 FOR SELECT USING
    true;

CREATE TABLE pgmiss_private.whole_1 (
    stands boolean
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX whole_1_pkey ON pgmiss_private.whole_1 USING btree (stands);
