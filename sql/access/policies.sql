-- Row policies on a dataset's own tables. A subject's results come from all of its rows, so a role
-- gets them only if it can read all of those.

-- Whether the current role may be seeing only part of `view`, a view in the private schema. A user's
-- view beneath it counts if anything in it could depend on who asks.
--
-- It is declared immutable, so that the planner drops the checks for a role that sees everything. That is
-- safe: PostgreSQL applies the source's own policies at planning too, and replans when the role or they change.
create or replace function pgmiss_private.is_restricted(view text)
returns boolean language plpgsql immutable parallel safe set search_path = pg_catalog, pg_temp as $$
begin
    return exists (
        with recursive reached (relation, as_reader) as (
            select c.oid, true from pg_class c join pg_namespace n on n.oid = relnamespace
            where nspname = 'pgmiss_private' and relname = view::name
            union
            select used.refobjid, as_reader and coalesce((select option_value::boolean
                from pg_options_to_table(c.reloptions) where option_name = 'security_invoker'), false)
            from reached join pg_class c on c.oid = relation and relkind = 'v' join pg_rewrite rule on ev_class = relation
            join pg_depend used on (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule.oid, 'pg_class'::regclass)
            where used.refobjid <> relation)
        select from reached, lateral (select * from pg_class where oid = relation offset 0) c
        where case
            when relkind = 'f' then true
            when relkind <> 'v' then case when as_reader then row_security_active(relation) else relrowsecurity end
            else exists (
                select from pg_rewrite rule
                join pg_depend used on (classid, objid) = ('pg_rewrite'::regclass, rule.oid)
                where ev_class = relation and (select provolatile <> 'i' or prokind = 'a' from pg_proc where oid = case refclassid
                    when 'pg_proc'::regclass then used.refobjid
                    when 'pg_operator'::regclass then (select oprcode::oid from pg_operator where oid = used.refobjid) end))
                -- The catalog records no use of what is built in.
                or pg_get_viewdef(relation) ~ (
                    '\m(CURRENT_USER|CURRENT_ROLE|CURRENT_SCHEMA|SESSION_USER|SYSTEM_USER|USER)\M|\m(FROM|JOIN) \(*pg_|'
                    '\m(current_\w+|session_user|getpgusername|has_\w+_privilege|row_security_active|pg_\w+|inet_\w+|\w+_to_xml\w*)"?\(')
        end);
end $$;

-- readable_ID lists the subjects for which the current role can read every row that their fills were made from.
-- may_read_ID(subject) looks one up, or with NULL gives them all. Being a function keeps its cost out of
-- a reader's plan, which PostgreSQL would otherwise take seconds to compile.
create or replace function pgmiss_private.build_readable(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute (select pgmiss_private.render_for(d, $sql$
        create or replace view pgmiss_private.readable_{id} with (security_invoker) as
        select filled.subject from pgmiss_private.subjects_{id} filled join pgmiss_private.source_{id} r on r.subject = filled.subject
        where {is_read} and ({time} > filled.last_time) is not true
        group by filled.subject, filled.hash having sum({row_hash}) = filled.hash;
        create or replace function pgmiss_private.may_read_{id}({subject_type}) returns setof {subject_type}
        language sql stable parallel safe cost 1 rows 1 set jit = off begin atomic
            select subject from pgmiss_private.readable_{id} where $1 is null
            union all select subject from pgmiss_private.readable_{id} where subject = $1;
        end $sql$,
        'is_read', is_read, 'row_hash', hash, 'time', pgmiss_private.as_number(d.id, 'time'),
        'subject_type', pgmiss_private.source_type(d.id, 'subject')::text) from pgmiss_private.row_hash_sql(d));
end $$;

-- With no policy, no reader sees a row.
create or replace function pgmiss_private.drop_policy(relation regclass)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute (select coalesce(string_agg(format('drop policy %I on %s', polname, relation), ';'), '')
        from pg_policy where polrelid = relation and polname in ('visible_in_source', 'unrestricted'));
end $$;

create or replace function pgmiss_private.policy_condition(dataset_id integer, part text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        -- Even this policy keeps the table's common values out of pg_stats.
        when part = 'subjects' then 'true'
        -- These serve stored rows, which a restricted role does not use.
        when part in ('changes', 'unmerged', 'merged', 'details')
            then format('not (select row_security_active(%L::regclass))', pgmiss_private.source_of(dataset_id))
        -- Both branches give the same answer. Row by row suits a query for one subject; after 30 ms it pays to check everyone at once.
        else pgmiss_private.render($sql$
            (not pgmiss_private.is_restricted('source_{id}') or ({not_retired?} case
                when clock_timestamp() < (select clock_timestamp() + interval '30 ms') then exists (select from pgmiss_private.may_read_{id}(subject))
                else subject in (select pgmiss_private.may_read_{id}(null)) end)) {may_read_outcome?} $sql$,
            'id', dataset_id::text, 'not_retired', case when part = 'issued' then 'retired is null and' end,
            -- Draws are made from the subject's outcome too.
            'may_read_outcome', case when part = 'draws' and pgmiss_private.has_own_outcome_table(dataset_id) then pgmiss_private.render($sql$
                and (not pgmiss_private.is_restricted('outcomes_{id}') or subject in (
                    select s.subject from pgmiss_private.subjects_{id} s left join pgmiss_private.outcomes_{id} known on known.subject = s.subject
                    where outcome is null or outcome = answer)) $sql$, 'id', dataset_id::text) end)
    end
$$;

create or replace function pgmiss_private.build_policies(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    template constant text := 'alter table {table} enable row level security; '
        'create policy visible_in_source on {table} for {command} using ({condition})';
    part text;
    guarded regclass;
begin
    foreach part in array '{fills,bounds,draws,forecasts,predictions,issued,subjects,changes,unmerged,merged,details}'::text[] loop
        guarded := pgmiss_private.relation(part, d.id);
        continue when guarded is null;
        perform pgmiss_private.drop_policy(guarded);
        execute pgmiss_private.render(template, 'table', guarded::text, 'command', 'select',
            'condition', pgmiss_private.policy_condition(d.id, part));
    end loop;
    -- The table that load made of a file of outcomes follows the source's policies.
    guarded := case when d.outcome is not null then pgmiss_private.loaded_outcomes(d) end;
    if guarded is not null and not exists (select from pg_policy where (polrelid, polname) = (guarded, 'visible_in_source')) then
        execute pgmiss_private.render(template, 'table', guarded::text, 'command', 'all', 'condition', format('%s in (select subject from %s)',
            pgmiss_private.outcome_subject(d.id, pgmiss_private.first_column(guarded)), pgmiss_private.object('source', d.id)));
    end if;
end $$;
