-- Row policies on a dataset's own tables. A subject's results come from all of its rows, so a role
-- gets them only if it can read all of those.

-- Whether the current role may be seeing only part of `view`, one of the private schema's. A view of
-- the user's counts if anything in it could depend on who asks.
--
-- It is declared immutable, so that the planner drops the checks for a role that sees everything.
-- That is when PostgreSQL settles the source's own policies, and what voids those voids this plan.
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

-- The subjects whose rows, as they were filled from, are all there for the current role. Rows that
-- were added after them do not count. The function gives one of them, or for NULL all. It keeps the
-- cost out of a reader's plan, which PostgreSQL would else take seconds to compile.
create or replace function pgmiss_private.build_readable(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute (select format($sql$
        create or replace view %1$s with (security_invoker) as
        select filled.subject from %2$s filled join %3$s r on r.subject = filled.subject
        where %4$s and (%5$s > filled.last_time) is not true
        group by filled.subject, filled.hash having sum(%6$s) = filled.hash;
        create or replace function %7$s(%8$s) returns setof %8$s language sql stable parallel safe cost 1 rows 1 set jit = off
        begin atomic select subject from %1$s where $1 is null union all select subject from %1$s where subject = $1; end;
        alter function %7$s owner to %9$s; revoke all on function %7$s from public; grant execute on function %7$s to pg_read_all_data $sql$,
        pgmiss_private.object('readable', d.id), pgmiss_private.object('subjects', d.id), pgmiss_private.object('source', d.id),
        is_read, pgmiss_private.as_number(d.id, 'time'), hash,
        pgmiss_private.object('may_read', d.id), pgmiss_private.source_type(d.id, 'subject'), pgmiss_private.installer())
        from pgmiss_private.source_row(d));
end $$;

-- Whether its outcomes are in a table of the user's, which may have policies that the source has not.
create or replace function pgmiss_private.has_own_outcome_table(dataset_id integer)
returns boolean language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select outcomes is not null and pgmiss_private.base_of(outcomes::text) is distinct from pgmiss_private.loaded_outcomes(d)
    from pgmiss_private.dataset d, pgmiss_private.separate_outcomes(d) outcomes where id = dataset_id
$$;

-- Any policy also keeps a table's common values out of pg_stats.
create or replace function pgmiss_private.guard(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    t record;
begin
    for t in
        select relation, case
            when part = 'subjects' then 'true'
            -- These serve stored rows, which a restricted role does not use.
            when part in ('changes', 'unmerged', 'merged', 'details')
                then format('not (select row_security_active(%L::regclass))', pgmiss_private.source_of(d.id))
            -- Both ways give one answer. Row by row suits a query for one subject, and any that goes on for long
            -- does better to check everyone at once.
            else format($sql$ (not pgmiss_private.is_restricted(%1$L) or (%2$s case
                when clock_timestamp() < (select clock_timestamp() + interval '30 ms') then exists (select from %3$s(subject))
                else subject in (select %3$s(null)) end)) $sql$,
                'source_' || d.id, case when part = 'issued' then 'retired is null and' end, pgmiss_private.object('may_read', d.id))
                -- Draws are made from the subject's outcome too.
                || case when part = 'draws' and pgmiss_private.has_own_outcome_table(d.id) then format(
                    ' and (not pgmiss_private.is_restricted(%L) or subject in (select s.subject from %s s left join %s known '
                        'on known.subject = s.subject where outcome is null or outcome = answer))',
                    'outcomes_' || d.id, pgmiss_private.object('subjects', d.id), outcomes) else '' end
            end as condition
        from unnest('{fills,bounds,draws,forecasts,predictions,issued,subjects,changes,unmerged,merged,details}'::text[]) part,
            to_regclass(pgmiss_private.object(part, d.id)) relation, pgmiss_private.object('outcomes', d.id) outcomes
        where relation is not null
    loop
        perform pgmiss_private.unguard(t.relation);
        execute format('alter table %1$s enable row level security; create policy visible_in_source on %1$s for select using (%2$s)',
            t.relation, t.condition);
    end loop;
end $$;

-- With no policy, no reader sees a row.
create or replace function pgmiss_private.unguard(relation regclass)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    policy name;
begin
    for policy in select polname from pg_policy where polrelid = relation and polname in ('visible_in_source', 'unrestricted') loop
        execute format('drop policy %I on %s', policy, relation);
    end loop;
end $$;
