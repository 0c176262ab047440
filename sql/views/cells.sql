-- NAME_cells: the rows and fills of NAME_imputed, with one row for each variable.

-- SQL on r, f and b for the two ends of a number's interval. For a censored cell they stop at its limit, even before
-- it is filled. `is_current` is what `same_limits` gives.
create or replace function pgmiss_private.interval_ends(place integer, is_current text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render(case when is_current is null then 'b.l{n}, b.u{n}' else $sql$
        greatest(case when {is_current} and b.l{n} is not null then least(b.l{n}, {most}) end, {least}),
        least(case when {is_current} and b.u{n} is not null then greatest(b.u{n}, {least}) end, {most}) $sql$ end,
        'n', place::text, 'is_current', is_current,
        'least', format('case when abs(r.lo%s) < ''infinity'' then r.lo%s end', place, place),
        'most', format('case when abs(r.up%s) < ''infinity'' then r.up%s end', place, place))
$$;

-- A query on r, f and b, with a row for each variable. PostgreSQL prepares the expressions of a VALUES list anew
-- for every row r, so the long ones of a variable with bounds go in a SELECT.
create or replace function pgmiss_private.cell_values(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select concat_ws(' union all ', 'values ' || string_agg('(' || cell || ')', ', ' order by place) filter (where is_current is null),
        string_agg('select ' || cell, ' union all ' order by place) filter (where is_current is not null))
    from (select place, is_current, pgmiss_private.render(
        '{variable:literal}::text, {number}::float8, {level}::text, {is_gap}, r.x{n}, {code}, '
            '{probability}::real, r.c{n} is null, {reason}::smallint, {bounds}',
        'n', place::text, 'variable', name, 'is_gap', is_gap,
        'number', case storage when 'number' then value when 'boolean' then value || '::int' else 'null' end,
        'level', case when type not in ('categorical', 'ordinal') then 'null'
            -- In a column of 0 and 1 a fill may be the chance of 1. That has no level, and is known by having no pN.
            when type = 'categorical' and (declared).zero_or_one then pgmiss_private.render(
                '(case when r.c{n} is not null or f.p{n} is not null then {label} end)', 'n', place::text, 'label', label)
            else label end,
        'probability', case when type = 'categorical' then 'f.p' || place else 'null' end,
        'code', case when is_current is null then 'f.o' || place else format('case when %s then f.o%s end', is_current, place) end,
        'reason', case when is_current is null then reason else format('(case when r.lo%s is not null then 4 else %s end)', place, reason) end,
        'bounds', case when storage = 'number' and type <> 'categorical' then pgmiss_private.interval_ends(place, is_current)
            else 'null::float8, null::float8' end) as cell
    from pgmiss_private.columns(dataset_id), pgmiss_private.filled_cell(dataset_id, place, filled_type),
        pgmiss_private.same_limits(dataset_id, place) is_current,
        concat(case when pgmiss_private.has_refusals(declared) then 'r.s' || place else 'null' end) reason,
        pgmiss_private.render(case when (declared).value_labels is null then '{value}'
            else 'coalesce({labels:literal}::jsonb ->> {value}::text, {value}::text)' end, 'value', value, 'labels', (declared).value_labels::text) label
    where is_variable) cells
$$;

create or replace function pgmiss_private.build_cells(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_cells',
        'One row for each subject, time and variable: the value, and where it came from.',
        pgmiss_private.key_columns(d) || array[
            ('variable', 'cell.variable', 'The variable.'),
            ('value', 'cell.value',
                'The value as a number: 1 or 0 for a boolean, and NULL for text. See value_text.'),
            ('value_text', 'cell.value_text',
                'The level of a categorical or ordinal variable: its label, if it has one. NULL where the value is a chance of 1.'),
            ('status', $sql$ case when cell.conflict then 'conflict' when not cell.empty then 'observed'
                when not cell.gap then 'not applicable' when cell.reason = 1 then 'refused'
                when cell.reason = 2 then 'don''t know' when cell.reason = 3 then 'suspect code'
                when cell.reason = 4 then 'censored' else coalesce(origin.status, 'pending') end $sql$,
                'observed; imputed; refused, don''t know, suspect code or censored, whose value is imputed too; or why there is no '
                'value: not applicable, not measured, blank unexplained, pending (until the next refresh, or for a role that cannot '
                'read all of the subject''s rows), never observed, not yet known, beyond max gap, or conflict (rows disagree).'),
            ('method', 'origin.method', 'The method that made an imputed value.'),
            ('model_id', 'case when origin.method is not null then f.model_id end',
                'The model that made an imputed value. See pgmiss.models.'),
            -- A fill that is stored as a real may be rounded past an end.
            ('lower', 'case when cell.gap then least(cell.lower, cell.value + 0 * cell.lower) end',
                'The low end of an imputed number''s 90% interval, calibrated on hidden cells.'),
            ('upper', 'case when cell.gap then greatest(cell.upper, cell.value + 0 * cell.upper) end', 'The high end of that interval.'),
            ('probability', 'case when cell.gap then cell.probability end',
                'The chance that an imputed category is right, calibrated on hidden cells.')
        ]::pgmiss_private.view_column[],
        pgmiss_private.render_for(d, $query$
            {rows_with_fills} left join pgmiss_private.bounds_{id} b on b.subject = r.subject and b."time" = r."time"
            cross join lateral ({cells}) cell (variable, value, value_text, gap, conflict, code, probability, empty, reason, lower, upper)
            left join pgmiss_private.origin on cell.gap and origin.code = cell.code $query$,
            'rows_with_fills', pgmiss_private.rows_with_fills(d), 'cells', pgmiss_private.cell_values(d.id)))
$$;
