-- The views that only readings have: NAME_dedup, NAME_dedup_cells and NAME_agreement.

create or replace function pgmiss_private.build_dedup(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_dedup',
        'One row for each subject and period, with the devices'' readings merged. Nothing is filled.',
        pgmiss_private.key_columns(d) || array_agg((name, 'r.c' || position,
            format('The period''s %s%s. NULL where nothing was observed.', measure, ', in ' || unit)
        )::pgmiss_private.view_column order by position),
        pgmiss_private.object('rows', d.id) || ' r')
    from pgmiss_private.variables_of(d.id);

    select pgmiss_private.create_view(d.name || '_dedup_cells',
        'One row for each subject, period and variable that has a reading: how its value was made.',
        pgmiss_private.key_columns(d) || array[
            ('variable', pgmiss_private.setting_at_position(d.id, 'name', 'cell.place'), 'The variable.'),
            ('value', 'case when cell.side is null then nullif(cell.x, ''NaN'') end', 'The merged value.'),
            ('status', $sql$ case when cell.x = 'NaN' then 'conflict' when cell.x is null
                then 'too little coverage' when cell.side is not null then 'censored' else 'observed' end $sql$,
                'observed; too little coverage; censored: every reading lies beyond a limit; or conflict: a reading cannot be used, '
                'two of one device disagree, or devices are on different scales.'),
            ('device_count', 'cell.devices', 'How many devices gave a value. With 0, the value is what having no record means.'),
            ('spread', 'nullif(cell.spread, ''NaN'')',
                'The highest device''s value minus the lowest''s. For an amount, where they cover the same time.'),
            ('coverage', 'cell.coverage',
                'The share of the period that readings cover, from 0 to 1. NULL if that is unknown.'),
            ('rule', pgmiss_private.setting_at_position(d.id, 'rule', 'cell.place'), 'How devices were merged.')
        ]::pgmiss_private.view_column[],
        format('(%s) r, unnest(r.variables, r.numbers, r.devices, r.spreads, r.coverages, r.sides) '
            'cell (place, x, devices, spread, coverage, side)', pgmiss_private.merged_query(d, 'details', arrays, arrays)))
    from concat('variables, numbers, devices, spreads, coverages, sides') arrays;
$$;

create or replace function pgmiss_private.build_agreement(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_agreement',
        'One row for each variable and pair of devices: Bland and Altman''s bias and limits of agreement.',
        array[
            ('variable', pgmiss_private.setting_at_position(d.id, 'name', 'pair.variable'), 'The variable.'),
            ('device', 'pair.device', 'One device.'),
            ('other_device', 'pair.other_device', 'The other.'),
            ('subjects', 'count(distinct subject)', 'How many subjects had both.'),
            ('periods', 'count(*)', 'In how many periods both measured the same time.'),
            ('bias', 'avg(difference)', 'The mean of device minus other_device.'),
            ('lower_limit', 'avg(difference) - 1.96 * stddev(difference)', 'Bias minus 1.96 standard deviations.'),
            ('upper_limit', 'avg(difference) + 1.96 * stddev(difference)', 'Bias plus 1.96 standard deviations.')
        ]::pgmiss_private.view_column[],
        format('(%s) everyone, pgmiss_private.differences(readings, %s) pair '
            'group by pair.variable, pair.device, pair.other_device',
            pgmiss_private.readings_query(d), pgmiss_private.merge_settings(d)))
$$;
