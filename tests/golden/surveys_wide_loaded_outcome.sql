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
                            sum(hashfloat8extended(hash_record_extended(ROW(r.c3 COLLATE "C", r.c4, r."time"), 1::bigint)::double precision, 1::bigint)) AS hash,
                            date_part('epoch'::text, max(r."time")) AS last_time,
                            GREATEST(LEAST((date_part('epoch'::text, max(r."time")) - date_part('epoch'::text, min(r."time"))) / 86400.000000::double precision, '2000000'::numeric::double precision) + 1::double precision, count(*)::double precision)::bigint AS size
                           FROM pgmiss_private.source_1 r
                          WHERE true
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
            sum(hashfloat8extended(hash_record_extended(ROW(r.c3 COLLATE "C", r.c4, r."time"), 1::bigint)::double precision, 1::bigint)) AS hash,
            date_part('epoch'::text, max(r."time")) AS last_time,
            GREATEST(LEAST((date_part('epoch'::text, max(r."time")) - date_part('epoch'::text, min(r."time"))) / 86400.000000::double precision, '2000000'::numeric::double precision) + 1::double precision, count(*)::double precision)::bigint AS size
           FROM pgmiss_private.source_1 r
          WHERE true
          GROUP BY r.subject) own;

CREATE VIEW jobs.input AS
 SELECT subject AS subject_key,
    "time" AS time_key,
    subject,
    date_part('epoch'::text, "time") / 86400::double precision AS "time",
    c3,
    c4,
    COALESCE(c3 = 'no'::text, false) AS n4
   FROM ( SELECT source_1.subject,
            source_1."time",
                CASE
                    WHEN (source_1.c3 = ANY ('{refused}'::text[])) OR (source_1.c3 = ANY ('{88}'::text[])) OR source_1.c3 = ''::text THEN NULL::text
                    ELSE source_1.c3
                END AS c3,
                CASE
                    WHEN source_1.c3 = ANY ('{refused}'::text[]) THEN 1
                    WHEN source_1.c3 = ANY ('{88}'::text[]) THEN 2
                    ELSE NULL::integer
                END::smallint AS s3,
                CASE
                    WHEN (source_1.c4 = ANY ('{-999999997}'::numeric[]::double precision[])) OR (source_1.c4 = ANY ('{88}'::numeric[]::double precision[])) OR source_1.c4 = 'NaN'::double precision THEN NULL::double precision
                    ELSE source_1.c4
                END AS c4,
                CASE
                    WHEN source_1.c4 = ANY ('{-999999997}'::numeric[]::double precision[]) THEN 1
                    WHEN source_1.c4 = ANY ('{88}'::numeric[]::double precision[]) THEN 2
                    ELSE NULL::integer
                END::smallint AS s4
           FROM pgmiss_private.source_1
        UNION ALL
         SELECT skipped.subject,
            skipped."time",
            NULL::text AS text,
            NULL::smallint AS int2,
            NULL::double precision AS float8,
            NULL::smallint AS int2
           FROM ( SELECT gaps.subject,
                    ('2001-01-01 00:00:00'::timestamp without time zone + n.n::double precision * '1 day'::interval)::date AS "time"
                   FROM ( SELECT r_1.subject,
                            floor(EXTRACT(epoch FROM r_1."time"::timestamp without time zone - '2001-01-01 00:00:00'::timestamp without time zone) / 86400.000000)::bigint AS period,
                            lead(floor(EXTRACT(epoch FROM r_1."time"::timestamp without time zone - '2001-01-01 00:00:00'::timestamp without time zone) / 86400.000000)::bigint) OVER (PARTITION BY r_1.subject ORDER BY r_1."time") AS next
                           FROM pgmiss_private.source_1 r_1
                          WHERE r_1.subject IS NOT NULL AND isfinite(r_1."time")) gaps,
                    LATERAL unnest(ARRAY( SELECT generate_series(gaps.period + 1, gaps.next - 1) AS generate_series)) n(n)
                  WHERE (gaps.next - gaps.period) >= 2 AND (gaps.next - gaps.period) <= 100001) skipped) r;

CREATE VIEW jobs.mice AS
 SELECT k.draw AS ".imp",
    row_number() OVER (PARTITION BY k.draw ORDER BY r.subject, r."time") AS ".id",
    r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::text
        END AS ill,
        CASE
            WHEN NOT r.x4 THEN COALESCE(r.c4,
            CASE
                WHEN NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE) THEN f.f4
                ELSE NULL::double precision
            END)
            ELSE NULL::double precision
        END AS pain
   FROM pgmiss_private.rows_1 r
     CROSS JOIN ( SELECT 0 AS draw
        UNION ALL
         SELECT drawn_1.draw
           FROM pgmiss_private.drawn_1) k
     LEFT JOIN pgmiss_private.draws_1 f ON f.subject = r.subject AND f."time" = r."time" AND f.draw = k.draw
  ORDER BY k.draw, (row_number() OVER (PARTITION BY k.draw ORDER BY r.subject, r."time"));

CREATE VIEW pgmiss.d_by_period WITH (security_invoker=true) AS
 SELECT
        CASE
            WHEN isfinite("time") THEN ('2001-01-01 00:00:00'::timestamp without time zone + floor(EXTRACT(epoch FROM "time"::timestamp without time zone - '2001-01-01 00:00:00'::timestamp without time zone) / 86400.000000)::bigint::double precision * '1 day'::interval)::date
            ELSE NULL::date
        END AS day,
    count(DISTINCT subject) AS subject_count,
    count(*) AS row_count,
    count(*) FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS entry_count,
    sum((c3 IS NULL)::integer) AS missing_count,
    sum((c3 IS NULL)::integer)::double precision / NULLIF(sum(1), 0)::double precision AS missing_share
   FROM pgmiss_private.rows_1 r
  GROUP BY (
        CASE
            WHEN isfinite("time") THEN ('2001-01-01 00:00:00'::timestamp without time zone + floor(EXTRACT(epoch FROM "time"::timestamp without time zone - '2001-01-01 00:00:00'::timestamp without time zone) / 86400.000000)::bigint::double precision * '1 day'::interval)::date
            ELSE NULL::date
        END);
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
            ARRAY[count(*) FILTER (WHERE r.c3 IS NULL), count(*) FILTER (WHERE r.c4 IS NULL AND NOT COALESCE(r.c3 = 'no'::text, false))] AS m,
            ARRAY[0::bigint, count(*) FILTER (WHERE r.c4 IS NULL AND COALESCE(r.c3 = 'no'::text, false))] AS s,
            ARRAY[count(*) FILTER (WHERE r.c3 IS NULL AND r.s3 = 1), count(*) FILTER (WHERE r.c4 IS NULL AND NOT COALESCE(r.c3 = 'no'::text, false) AND r.s4 = 1)] AS r,
            ARRAY[count(*) FILTER (WHERE r.c3 IS NULL AND r.s3 = 2), count(*) FILTER (WHERE r.c4 IS NULL AND NOT COALESCE(r.c3 = 'no'::text, false) AND r.s4 = 2)] AS k
           FROM pgmiss_private.rows_1 r) counts,
    LATERAL UNNEST('{ill,pain}'::text[], counts.m, counts.s, counts.r, counts.k) question(name, missing, skipped, refused, dont_know);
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
    count(*) FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS entry_count,
    sum((c3 IS NULL)::integer) AS missing_count,
    sum((c3 IS NULL)::integer)::double precision / NULLIF(sum(1), 0)::double precision AS missing_share,
    min("time") FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS first_entry_at,
    max("time") FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS last_entry_at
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
     LEFT JOIN ( SELECT fills_1.subject,
            fills_1."time",
            fills_1.model_id,
                CASE
                    WHEN fills_1.o3 IS NOT NULL THEN fills_1.f3
                    ELSE NULL::text
                END AS f3,
            fills_1.o3,
            fills_1.p3,
                CASE
                    WHEN fills_1.o4 IS NOT NULL THEN fills_1.f4
                    ELSE NULL::double precision
                END AS f4,
            fills_1.o4
           FROM pgmiss_private.fills_1) f ON f.subject = r.subject AND f."time" = r."time"
     LEFT JOIN pgmiss_private.bounds_1 b ON b.subject = r.subject AND b."time" = r."time"
     CROSS JOIN LATERAL ( VALUES ('ill'::text,NULL::double precision,
                CASE
                    WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
                    ELSE NULL::text
                END,r.c3 IS NULL AND NOT r.x3,r.x3,f.o3,f.p3,r.c3 IS NULL,r.s3,NULL::double precision,NULL::double precision), ('pain'::text,
                CASE
                    WHEN NOT r.x4 THEN COALESCE(r.c4,
                    CASE
                        WHEN NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE) THEN f.f4
                        ELSE NULL::double precision
                    END)
                    ELSE NULL::double precision
                END,NULL::text,r.c4 IS NULL AND NOT r.x4 AND NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE),r.x4,f.o4,NULL::real,r.c4 IS NULL,r.s4,b.l4,b.u4)) cell(variable, value, value_text, gap, conflict, code, probability, empty, reason, lower, upper)
     LEFT JOIN pgmiss_private.origin ON cell.gap AND origin.code = cell.code;
-- One row for each subject, time and variable: the value, and where it came from.
-- id: The subject.
-- day: The time of the row.
-- variable: The variable.
-- value: The value as a number: 1 or 0 for a boolean, and NULL for text. See value_text.
-- value_text: The level of a categorical or ordinal variable: its label, if it has one. NULL where the value is a chance of 1.
-- status: observed; imputed; refused, don't know, suspect code or censored, whose value is imputed too; or why there is no value: not applicable, not measured, blank unexplained, pending (until the next refresh, or for a role that cannot read all of the subject's rows), never observed, not yet known, beyond max gap, or conflict (rows disagree).
-- method: The method that made an imputed value.
-- model_id: The model that made an imputed value. See pgmiss.models.
-- lower: The low end of an imputed number's 90% interval, calibrated on hidden cells.
-- upper: The high end of that interval.
-- probability: The chance that an imputed category is right, calibrated on hidden cells.

CREATE VIEW pgmiss.d_draws WITH (security_invoker=true) AS
 SELECT k.draw,
    r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::text
        END AS ill,
    r.c3 IS NULL AND NOT r.x3 AND f.f3 IS NOT NULL AS ill_imputed,
        CASE
            WHEN NOT r.x4 THEN COALESCE(r.c4,
            CASE
                WHEN NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE) THEN f.f4
                ELSE NULL::double precision
            END)
            ELSE NULL::double precision
        END AS pain,
    r.c4 IS NULL AND NOT r.x4 AND NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE) AND f.f4 IS NOT NULL AS pain_imputed
   FROM pgmiss_private.rows_1 r
     CROSS JOIN pgmiss_private.drawn_1 k
     LEFT JOIN pgmiss_private.draws_1 f ON f.subject = r.subject AND f."time" = r."time" AND f.draw = k.draw;
-- One row for each draw, subject and time. Analyse each draw, and pool the results. Empty unless trained with draws.
-- draw: The imputation, from 1.
-- id: The subject.
-- day: The time of the row.
-- ill: Categorical. Observed, or an estimate where ill_imputed is true.
-- ill_imputed: True where ill is an estimate and was not observed.
-- pain: Continuous. Observed, or an estimate where pain_imputed is true.
-- pain_imputed: True where pain is an estimate and was not observed.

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
            'pain >= 5'::text AS variable,
            NULL::integer AS steps_ahead,
            (r_1."time" + 1::double precision * '1 day'::interval)::date AS target_time,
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
            ELSE NULL::text
        END AS ill,
    r.c3 IS NULL AND NOT r.x3 AND f.f3 IS NOT NULL AS ill_imputed,
        CASE
            WHEN NOT r.x4 THEN COALESCE(r.c4,
            CASE
                WHEN NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE) THEN f.f4
                ELSE NULL::double precision
            END)
            ELSE NULL::double precision
        END AS pain,
    r.c4 IS NULL AND NOT r.x4 AND NOT COALESCE(r.c3 = 'no'::text, false OR (COALESCE(r.c3, f.f3) = 'no'::text) IS TRUE) AND f.f4 IS NOT NULL AS pain_imputed
   FROM pgmiss_private.rows_1 r
     LEFT JOIN ( SELECT fills_1.subject,
            fills_1."time",
            fills_1.model_id,
                CASE
                    WHEN fills_1.o3 IS NOT NULL THEN fills_1.f3
                    ELSE NULL::text
                END AS f3,
            fills_1.o3,
            fills_1.p3,
                CASE
                    WHEN fills_1.o4 IS NOT NULL THEN fills_1.f4
                    ELSE NULL::double precision
                END AS f4,
            fills_1.o4
           FROM pgmiss_private.fills_1) f ON f.subject = r.subject AND f."time" = r."time";
-- One row for each subject and time, with gaps filled. Each _imputed flag marks an estimate.
-- id: The subject.
-- day: The time of the row.
-- ill: Categorical. Observed, or an estimate where ill_imputed is true.
-- ill_imputed: True where ill is an estimate and was not observed.
-- pain: Continuous. Observed, or an estimate where pain_imputed is true.
-- pain_imputed: True where pain is an estimate and was not observed.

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
    (c3 IS NULL)::integer AS missing_count,
    (c3 IS NULL)::integer::double precision / NULLIF(1, 0)::double precision AS missing_share,
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::date
        END - lag(
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::date
        END) OVER (PARTITION BY subject ORDER BY "time") AS time_since_previous,
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::date
        END - max(
        CASE
            WHEN isfinite("time") THEN "time"
            ELSE NULL::date
        END) FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) OVER (PARTITION BY subject ORDER BY "time" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS time_since_entry,
    (number - 1 - max(number) FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) OVER (PARTITION BY subject ORDER BY "time" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))::integer AS skipped_periods,
    substr(max(tagged) OVER (PARTITION BY subject ORDER BY "time" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 11)::double precision AS lagged_outcome,
    c3 IS NULL AS ill_missing,
    c4 IS NULL AND NOT COALESCE(c3 = 'no'::text, false) AS pain_missing
   FROM ( SELECT r_1.subject,
            r_1."time",
            r_1.c3,
            r_1.x3,
            r_1.s3,
            r_1.c4,
            r_1.x4,
            r_1.s4,
            row_number() OVER w AS number,
            (lpad(row_number() OVER w::text, 10, '0'::text) || r_1.c4::text) COLLATE "C" AS tagged
           FROM pgmiss_private.rows_1 r_1
          WINDOW w AS (PARTITION BY r_1.subject ORDER BY r_1."time")) r;
-- One row for each subject and time: what was not observed. Needs no model.
-- id: The subject.
-- day: The time of the row.
-- missing_count: How many variables that apply were not observed, the outcome aside.
-- missing_share: missing_count over the number of those variables, from 0 to 1.
-- time_since_previous: The time since the subject's previous row. NULL on the first.
-- time_since_entry: The time since the subject's last earlier row with an answer. NULL until there is one.
-- skipped_periods: How many empty rows lie between that row and this. With a step, each skipped period has one.
-- lagged_outcome: The last earlier value of pain, before any threshold. NULL until there is one.
-- ill_missing: True where ill applies and was not observed.
-- pain_missing: True where pain applies and was not observed.

CREATE VIEW pgmiss.d_patterns WITH (security_invoker=true) AS
 SELECT concat_ws(', '::text, VARIADIC array_remove(ARRAY[
        CASE
            WHEN substr(pattern, 1, 1) = '1'::text THEN 'ill'::text
            ELSE NULL::text
        END,
        CASE
            WHEN substr(pattern, 2, 1) = '1'::text THEN 'pain'::text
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
                END,
                CASE
                    WHEN r_1.c4 IS NULL AND NOT COALESCE(r_1.c3 = 'no'::text, false) THEN '1'::text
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
    (r."time" + 1::double precision * '1 day'::interval)::date AS target_time,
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
            NOT r_1.c3 IS NULL OR NOT r_1.c4 IS NULL AS entry,
            (substr(
                CASE
                    WHEN (max(date_part('epoch'::text, r_1."time") / 86400::double precision) FILTER (WHERE r_1.tagged IS NOT NULL) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.501 FOLLOWING AND 1 FOLLOWING) + min(date_part('epoch'::text, r_1."time") / 86400::double precision) FILTER (WHERE r_1.tagged IS NOT NULL) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 1 FOLLOWING AND 1.499 FOLLOWING)) < (2::double precision * (date_part('epoch'::text, r_1."time") / 86400::double precision + 1::double precision) - 0.0000049900000000000005::double precision) THEN min(r_1.tagged) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 1 FOLLOWING AND 1.499 FOLLOWING)
                    ELSE COALESCE(max(r_1.tagged) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 0.501 FOLLOWING AND 1 FOLLOWING), min(r_1.tagged) OVER (PARTITION BY r_1.subject ORDER BY (date_part('epoch'::text, r_1."time") / 86400::double precision) RANGE BETWEEN 1 FOLLOWING AND 1.499 FOLLOWING))
                END, 11)::double precision >= '5'::double precision)::integer::double precision AS observed,
            date_part('epoch'::text, r_1."time") / 86400::double precision - min(date_part('epoch'::text, r_1."time") / 86400::double precision) OVER (PARTITION BY r_1.subject) AS elapsed
           FROM ( SELECT r_2.subject,
                    r_2."time",
                    r_2.c3,
                    r_2.x3,
                    r_2.s3,
                    r_2.c4,
                    r_2.x4,
                    r_2.s4,
                    row_number() OVER w AS number,
                    (lpad(row_number() OVER w::text, 10, '0'::text) || r_2.c4::text) COLLATE "C" AS tagged
                   FROM pgmiss_private.rows_1 r_2
                  WINDOW w AS (PARTITION BY r_2.subject ORDER BY r_2."time")) r_1) r
     LEFT JOIN pgmiss_private.predictions_1 p ON p.subject = r.subject AND p."time" = r."time" AND r.entry;
-- One row for each subject and time: the prediction of pain >= 5, from that row and earlier ones.
-- id: The subject.
-- day: The time of the row.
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

CREATE TABLE pgmiss_data.d (
    id text,
    day date,
    ill text,
    pain double precision
);
CREATE UNIQUE INDEX d_pkey ON pgmiss_data.d USING btree (id, day);
CREATE TRIGGER pgmiss_delete AFTER DELETE ON pgmiss_data.d REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A
CREATE TRIGGER pgmiss_insert AFTER INSERT ON pgmiss_data.d REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A
CREATE TRIGGER pgmiss_replicate AFTER INSERT OR DELETE OR UPDATE ON pgmiss_data.d FOR EACH ROW EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: R
CREATE TRIGGER pgmiss_truncate BEFORE TRUNCATE ON pgmiss_data.d FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A
CREATE TRIGGER pgmiss_update AFTER UPDATE ON pgmiss_data.d REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A

CREATE TABLE pgmiss_private.bounds_1 (
    subject text,
    "time" date,
    l4 double precision,
    u4 double precision
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX bounds_1_pkey ON pgmiss_private.bounds_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.bounds_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(bounds_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::text) AS may_read_1))
END;

CREATE TABLE pgmiss_private.changes_1 (
    subject text,
    entry bigint
) WITH (vacuum_truncate=false); -- replica identity full
CREATE POLICY visible_in_source ON pgmiss_private.changes_1 FOR SELECT USING
    NOT ( SELECT row_security_active('pgmiss_data.d'::regclass::oid) AS row_security_active);

CREATE TABLE pgmiss_private.drawn_1 (
    draw integer
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX drawn_1_pkey ON pgmiss_private.drawn_1 USING btree (draw);

CREATE TABLE pgmiss_private.draws_1 (
    subject text,
    "time" date,
    draw integer,
    f3 text,
    f4 double precision
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX draws_1_pkey ON pgmiss_private.draws_1 USING btree (subject, "time", draw);
CREATE POLICY visible_in_source ON pgmiss_private.draws_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(draws_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::text) AS may_read_1))
END;

CREATE TABLE pgmiss_private.fills_1 (
    subject text,
    "time" date,
    model_id bigint,
    f3 text,
    f4 double precision,
    p3 real,
    o3 smallint,
    o4 smallint
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX fills_1_pkey ON pgmiss_private.fills_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.fills_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(fills_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::text) AS may_read_1))
END;

CREATE TABLE pgmiss_private.issued_1 (
    subject text,
    "time" date,
    target_time date,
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
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::text) AS may_read_1))
END;

CREATE OR REPLACE FUNCTION pgmiss_private.may_read_1(text)
 RETURNS SETOF text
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
    subject text,
    "time" date,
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
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::text) AS may_read_1))
END;

CREATE VIEW pgmiss_private.readable_1 WITH (security_invoker=true) AS
 SELECT filled.subject
   FROM pgmiss_private.subjects_1 filled
     JOIN pgmiss_private.source_1 r ON r.subject = filled.subject
  WHERE true AND (date_part('epoch'::text, r."time") > filled.last_time) IS NOT TRUE
  GROUP BY filled.subject, filled.hash
 HAVING sum(hashfloat8extended(hash_record_extended(ROW(r.c3 COLLATE "C", r.c4, r."time"), 1::bigint)::double precision, 1::bigint)) = filled.hash;

CREATE VIEW pgmiss_private.rows_1 WITH (security_invoker=true) AS
 SELECT subject,
    "time",
    c3,
    false AS x3,
    s3,
    c4,
    false AS x4,
    s4
   FROM ( SELECT source_1.subject,
            source_1."time",
                CASE
                    WHEN (source_1.c3 = ANY ('{refused}'::text[])) OR (source_1.c3 = ANY ('{88}'::text[])) OR source_1.c3 = ''::text THEN NULL::text
                    ELSE source_1.c3
                END AS c3,
                CASE
                    WHEN source_1.c3 = ANY ('{refused}'::text[]) THEN 1
                    WHEN source_1.c3 = ANY ('{88}'::text[]) THEN 2
                    ELSE NULL::integer
                END::smallint AS s3,
                CASE
                    WHEN (source_1.c4 = ANY ('{-999999997}'::numeric[]::double precision[])) OR (source_1.c4 = ANY ('{88}'::numeric[]::double precision[])) OR source_1.c4 = 'NaN'::double precision THEN NULL::double precision
                    ELSE source_1.c4
                END AS c4,
                CASE
                    WHEN source_1.c4 = ANY ('{-999999997}'::numeric[]::double precision[]) THEN 1
                    WHEN source_1.c4 = ANY ('{88}'::numeric[]::double precision[]) THEN 2
                    ELSE NULL::integer
                END::smallint AS s4
           FROM pgmiss_private.source_1
        UNION ALL
         SELECT skipped.subject,
            skipped."time",
            NULL::text AS text,
            NULL::smallint AS int2,
            NULL::double precision AS float8,
            NULL::smallint AS int2
           FROM ( SELECT gaps.subject,
                    ('2001-01-01 00:00:00'::timestamp without time zone + n.n::double precision * '1 day'::interval)::date AS "time"
                   FROM ( SELECT r.subject,
                            floor(EXTRACT(epoch FROM r."time"::timestamp without time zone - '2001-01-01 00:00:00'::timestamp without time zone) / 86400.000000)::bigint AS period,
                            lead(floor(EXTRACT(epoch FROM r."time"::timestamp without time zone - '2001-01-01 00:00:00'::timestamp without time zone) / 86400.000000)::bigint) OVER (PARTITION BY r.subject ORDER BY r."time") AS next
                           FROM pgmiss_private.source_1 r
                          WHERE r.subject IS NOT NULL AND isfinite(r."time")) gaps,
                    LATERAL unnest(ARRAY( SELECT generate_series(gaps.period + 1, gaps.next - 1) AS generate_series)) n(n)
                  WHERE (gaps.next - gaps.period) >= 2 AND (gaps.next - gaps.period) <= 100001) skipped) clean;

CREATE VIEW pgmiss_private.source_1 WITH (security_invoker=true) AS
 SELECT id AS subject,
    day AS "time",
    ill AS c3,
    pain AS c4
   FROM pgmiss_data.d;

CREATE TABLE pgmiss_private.subjects_1 (
    subject text,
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
