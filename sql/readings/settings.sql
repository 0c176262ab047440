-- Checking the settings of the merge, and noting what it infers.

create or replace function pgmiss_private.check_merge_settings(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.fail('invalid', format('Variable "%s" %s.', name, problem[1]), problem[2])
    from pgmiss_private.variables_of(d.id), lateral (select case
        when day_starts !~ '^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?$' then
            array['has a day_starts that is no time of day', 'Give one from 00:00 to 23:59, such as 18:00.']
        when day_starts is not null and pgmiss_private.source_type(d.id, 'time') <> all ('{timestamp,timestamptz}'::regtype[]) then
            array['has day_starts, but the readings have no time of day', 'Reset day_starts, or load readings with timestamps.']
        when blank <> 'missing' and not pgmiss_private.is_number(blank) then
            array['holds numbers, but has a blank that is not one', 'Give a number such as 0, or missing.']
        when total_devices is not null and (measure = 'level' or rule = 'sum') then
            array['has total_devices, but cannot be a running total', 'Give it the measure amount or total and a rule other than sum, or reset total_devices.']
    end) checked (problem) where problem is not null;
end $$;

-- A misspelled device would have its totals added up.
create or replace function pgmiss_private.check_total_devices(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    variable text;
    device text;
    known boolean;
begin
    for variable, device in select name, each from pgmiss_private.variables_of(d.id), unnest(total_devices) each where each <> 'none' loop
        execute pgmiss_private.render_for(d, $query$
            select exists (select from pgmiss_private.source_{id} where variable::text = $1 and {device}::text = $2)
                or not exists (select from pgmiss_private.source_{id} where variable::text = $1) $query$,
            'device', case when d.reading_columns ? 'device' then 'device' else '''''' end) into known using variable, device;
        perform pgmiss_private.fail('invalid', format('Variable "%s" has no reading from the device "%s".', variable, device),
            'Name devices in total_devices as the source spells them, or give none.') where not known;
    end loop;
end $$;

-- What the merge concludes from one subject's readings, as topics of notes.
create or replace function pgmiss_private.findings(r pgmiss_private.readings, m pgmiss_private.merging)
returns table (variable integer, topic text) language plpgsql stable parallel safe as $$
#variable_conflict use_column
begin
    return query
    select variable, case when sends in ('lifetime', 'unclear') then sends when variable = any (m.totals) then 'increments' else 'totals' end
    from pgmiss_private.counter_kinds(r, m, m.counters, pgmiss_private.counting_edges(r, m))
    where m.counters && r.variables and (sends = 'lifetime' or (m.total_devices[variable] is null and (sends = 'increments') = (variable = any (m.totals))));
    return query
    select variable, 'restarts' from (
        select variable, array_agg(moment order by moment) as moments, array_agg(x order by moment) as numbers
        from pgmiss_private.latest_readings(r, m.totals), coalesce(finish, start) moment
        where variable = any (m.counters) and x <> 'NaN' group by variable, device
    ) series, pgmiss_private.counting_edges(r, m) days
    where m.step is not null and m.totals && r.variables and pgmiss_private.own_days(pgmiss_private.backdate_totals(moments, numbers, days), numbers, days) is not null;
    return query select variable, 'daily' from pgmiss_private.daily_devices(r, m);
    r := pgmiss_private.prepare_readings(r, m);
    return query select variable, 'zeros' from pgmiss_private.silent_devices(r, m) where m.may_idle && r.variables;
    return query
    select found.variable, 'scales' from (
        select array_agg(variable) as variables, array_agg(period) as periods, array_agg(stretch) as stretches,
            array_agg(device) as devices, array_agg(x) as numbers
        from pgmiss_private.device_values(r, m, pgmiss_private.grid_of(r, m), true)
        where r.devices[1] <> any (r.devices) and variable <> all (m.categories) having count(*) > 0
    ) compared, pgmiss_private.off_scale(variables, periods, stretches, devices, numbers, m, r) found;
end $$;

-- The amounts that devices report round the clock, or with zeros. One subject with few records cannot show that.
create or replace function pgmiss_private.regular_amounts(sample pgmiss_private.readings[], m pgmiss_private.merging)
returns integer[] language sql stable parallel safe as $$
    with habits as materialized (
        select h.* from unnest(sample) r, pgmiss_private.recording_habits(pgmiss_private.span_days(r, m), m, m.may_idle) h where m.may_idle && r.variables
    ), pooled as (
        select variable, array_agg(records order by hour) as hours from (
            select variable, hour, sum(n) as records from habits, unnest(hours) with ordinality each (n, hour)
            where (variable, device) not in (select variable, device from habits where writes_zeros) group by 1, 2) summed
        group by 1)
    select array(select variable from habits
        except select variable from pooled, pgmiss_private.rests_daily(hours) where likely or plain)
$$;

create or replace function pgmiss_private.merge_notes()
returns table (topic text, sentence text) language sql immutable as $$
    values
        ('zeros', 'A device never writes zeros, so its period with no record is 0 on a day on which it reported. --blank missing makes those gaps.'),
        ('regular', 'It is reported round the clock or with zeros, so a period with no record is a gap. --blank 0 makes it 0.'),
        ('daily', 'A device writes one record a day, at the day''s edge, which is taken to span that day. --rule sum takes each as an event.'),
        ('totals', 'A device sends it as a running total, which is turned into increments. --total-devices names those that do, or none.'),
        ('increments', 'A device sends increments, which are added up. --total-devices names the devices that send a running total.'),
        ('unclear', 'A device may send a running total or increments, so its periods are conflicts. Name those that send totals in --total-devices, or none.'),
        ('lifetime', 'A counter does not restart at midnight, so each day gets its rise. For a total, --rising keeps the counter''s own reading.'),
        ('restarts', 'A counter restarts daily at another hour than midnight, so each day gets its rise. --rising keeps the counter''s own reading.'),
        ('conflicts', 'Some periods are conflicts. If devices use different units, convert one''s values. If one sends a running total, name it in --total-devices.'),
        ('scales', 'Devices give it on different scales, so those periods are conflicts. Convert one device''s values, or choose a device with --rule priority:DEVICE.')
$$;

-- Note what the merge infers, from the first readings of the first subjects. The merge itself judges every subject anew.
create or replace function pgmiss_private.survey_readings(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    m pgmiss_private.merging := pgmiss_private.merging_of(d);
    sample pgmiss_private.readings[];
begin
    m.counters := m.counters || array(select place from unnest(m.amounts) place where m.rules[place] <> 'sum');
    if d.reading_columns ? 'device' or m.counters || m.may_idle <> '{}' then
        execute format('select array_agg(readings) from (%s) sampled where pgmiss_private.fits_one_grid(readings, $1)',
            pgmiss_private.readings_query(d, sample => pgmiss_private.render_for(d, $query$
                select * from (
                    select *, row_number() over (partition by variable order by subject, "time") as place from pgmiss_private.source_{id}
                    where subject = any (array(select distinct subject from (select subject from pgmiss_private.source_{id} limit 10000) head order by 1 limit 40))
                ) numbered where place <= 3000 $query$)))
        into sample using m;
    end if;
    m.regular := pgmiss_private.regular_amounts(sample, m);
    with found as materialized (
        select variable, topic from unnest(sample) r, pgmiss_private.findings(r, m) union select unnest(m.regular), 'regular')
    update pgmiss_private.dataset_column c set notes = (notes - array(select topic from pgmiss_private.merge_notes())) || coalesce((
        select jsonb_object_agg(topic, sentence) from found join pgmiss_private.merge_notes() using (topic) where variable = c.position), '{}')
    where dataset_id = d.id;
exception when insufficient_privilege or data_exception or object_not_in_prerequisite_state then
    -- A source that cannot be read keeps its notes. The checks of its rows name the cause.
end $$;

-- Conflicts among the `merged` periods that the sample did not show, as after an append.
create or replace function pgmiss_private.note_conflicts(d pgmiss_private.dataset, merged regclass)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute format($sql$
        update pgmiss_private.dataset_column set notes = notes || jsonb_build_object(topic, sentence) from pgmiss_private.merge_notes()
        where topic = 'conflicts' and dataset_id = $1 and not notes ?| '{scales,unclear,conflicts}' and position in (
            select variable from %s, unnest(variables, numbers) cell (variable, x) where 'NaN' = any (numbers) and x = 'NaN') $sql$, merged)
    using d.id;
end $$;
