-- What stored settings must satisfy. Each is a CHECK constraint, whose comment is the problem and the
-- remedy that a user is told. They are made anew at each upgrade, so a change needs no migration.

do $$
declare
    rule record;
begin
    for rule in select conrelid::regclass as relation, conname from pg_constraint
        where contype = 'c' and conrelid in ('pgmiss_private.dataset'::regclass, 'pgmiss_private.dataset_column'::regclass)
    loop
        execute format('alter table %s drop constraint %I', rule.relation, rule.conname);
    end loop;
    for rule in
        select case scope when 'variable' then 'dataset_column' else 'dataset' end as relation, 'known_' || name as name,
            format('%I = any (%L::text[])', name, choices) as condition,
            format('has an unknown %s', name) as problem, format('Use one of: %s.', array_to_string(choices, ', ')) as remedy
        from pgmiss_private.settings() where choices is not null
        union all values
        ('dataset', 'some_models', 'keep_models >= 1', 'would keep no model', 'Give keep_models as 1 or more.'),
        ('dataset', 'finite_max_gap', 'max_gap between 0 and 1.4e101', 'has an impossible max_gap', 'Give a length from 0 up.'),
        ('dataset_column', 'fillable', $c$ storage not in ('time', 'other') $c$,
            'has a type that cannot be filled', 'Carry it, or attach a view that converts it.'),
        ('dataset_column', 'holds_numbers', $c$ type not in ('continuous', 'integer') or storage not in ('text', 'boolean', 'enum') $c$,
            'does not hold numbers', 'Make it categorical, ordinal or carried, or convert it.'),
        ('dataset_column', 'ordinal_has_order', $c$ type <> 'ordinal' or storage = 'number' or levels is not null $c$,
            'is ordinal but its levels have no order',
            'Give them, as in: pgmiss set NAME VARIABLE --type ordinal --levels none,mild,severe'),
        ('dataset_column', 'levels_are_of_text', $c$ levels is null or (type = 'ordinal' and storage <> 'number') $c$,
            'cannot have levels', 'They give the order of an ordinal that is not a number.'),
        ('dataset_column', 'bounds_are_of_numbers', $c$ coalesce(lower, upper) is null or (storage = 'number' and type <> 'categorical') $c$,
            'cannot have bounds', 'They apply to numbers. Reset lower and upper.'),
        ('dataset_column', 'possible_bounds', 'lower <= upper and greatest(abs(lower), abs(upper)) <= 1e100',
            'has impossible bounds', 'Give finite ones, with lower at most upper.'),
        ('dataset_column', 'rules_are_of_numbers',
            $c$ (coalesce(wraps_at, 0) = 0 and coalesce(formula, 'none') = 'none') or (storage = 'number' and type <> 'categorical') $c$,
            'cannot have a formula or wrap', 'Those apply to numbers that are not categories. For a column of 0 and 1, give --type integer too.'),
        ('dataset_column', 'possible_wraps_at', $c$ wraps_at between 0 and 1e100 and (coalesce(wraps_at, 0) = 0 or (type <> 'ordinal' and rising is not true and coalesce(formula, 'none') = 'none')) $c$,
            'cannot wrap there', 'Give a number above 0, for a variable that is not ordinal, rising or computed.'),
        ('dataset_column', 'short_formula', 'length(formula) <= 2000', 'has a formula of over 2,000 characters', 'Shorten it.'),
        ('dataset_column', 'readings_are_not_refused', 'measure is null or num_nonnulls(refused_codes, dont_know_codes) = 0',
            'is a reading, which cannot be refused', 'Use missing_codes.'),
        ('dataset_column', 'short_skip_if', 'length(skip_if) <= 2000', 'has a skip_if of over 2,000 characters', 'Shorten it.'),
        ('dataset_column', 'possible_min_coverage', 'min_coverage between 0 and 1', 'has an impossible min_coverage', 'Give 0 to 1.'),
        ('dataset_column', 'levels_are_not_averaged',
            $c$ type not in ('categorical', 'ordinal') or (measure = 'level' and rule ~ '^(mode$|priority:)') $c$,
            'has levels, which cannot be added or averaged', 'Use the measure level, and the rule mode or priority.'),
        ('dataset_column', 'sum_is_of_amounts', $c$ rule <> 'sum' or measure = 'amount' $c$,
            'has the rule sum, which is for amounts', 'Give it the measure amount, or another rule.')
    loop
        -- A column that is not filled keeps its settings, whatever they are, for when it is again.
        execute format('alter table pgmiss_private.%I add constraint %I check (%s (%s))', rule.relation, rule.name,
            case rule.relation when 'dataset_column' then $c$ type in ('subject', 'time', 'carried') or $c$ end, rule.condition);
        execute format('comment on constraint %I on pgmiss_private.%I is %L', rule.name, rule.relation,
            rule.problem || e'\n' || rule.remedy);
    end loop;
end $$;

-- Raises the error that the comment of the constraint `broken` describes. `what` broke it.
create or replace function pgmiss_private.fail_constraint(what text, broken text)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail('invalid', format('%s %s.', what, said[1]), said[2])
    from pg_constraint, string_to_array(obj_description(oid, 'pg_constraint'), e'\n') said
    where conname = broken and connamespace = 'pgmiss_private'::regnamespace
$$;

-- A formula may name only other variables, and never in a circle. pgmiss/meaning/expressions.py has its grammar.
create or replace function pgmiss_private.check_formulas(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    computed text[];
    inputs text[];
begin
    select array_agg(c.name), array_agg(word) into computed, inputs
    from pgmiss_private.variables_of(dataset_id) c,
        regexp_matches(c.formula, $re$'(?:[^']|'')*'|[\d.]+(?:[eE][-+]?\d+)?|\w+\s*\(|"((?:[^"]|"")+)"|\[([^]]+)\]|([[:alpha:]_][\w.]*)$re$, 'g') parts,
        coalesce(replace(parts[1], '""', '"'), parts[2], parts[3]) word
    where c.formula <> 'none' and word is not null;
    perform pgmiss_private.fail('invalid', format('The formula of "%s" names "%s", which is not a variable.', name, input),
        'Put a name with spaces or signs in double quotes. A carried column cannot be an input.')
    from unnest(computed, inputs) named (name, input) where input not in (select v.name from pgmiss_private.variables_of(dataset_id) v);
    perform pgmiss_private.fail('invalid', format('The formula of "%s" depends on itself.', name), 'Give a formula for only one of the variables.')
    from (
        with recursive reached (name, input) as (
            select * from unnest(computed, inputs)
            union select reached.name, next.input from reached join unnest(computed, inputs) next (name, input) on next.name = reached.input)
        select name from reached where name = input) circular;
end $$;

-- What a constraint cannot say, since it needs a subquery or another table.
create or replace function pgmiss_private.check_variables(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.fail('invalid', format('The dataset would have %s variables.', count(*)),
        'It needs 1 to 400 columns of numbers or categories that are not carried.')
    from pgmiss_private.variables_of(d.id) having count(*) not between 1 and 400;
    perform pgmiss._rule_parameter(case rule when 'priority' then 'priority:' else rule end)
    from pgmiss_private.variables_of(d.id) where rule !~ '^(learned$|sum$|priority:.)';
    perform pgmiss_private.duration(d.id, 'max_gap', max_gap) from pgmiss_private.variables_of(d.id) where max_gap <> 'none';
    perform pgmiss_private.check_formulas(d.id);
    perform pgmiss_private.fail('invalid', format('Variable "%s" %s.', name, problem[1]), problem[2])
    from pgmiss_private.variables_of(d.id), lateral (select case
        when cardinality(levels) <> (select count(distinct level) from unnest(levels) level) or levels = '{}' then
            array['has an empty or repeated level', 'Give each level once.']
        when storage = 'number' and exists (
            select from unnest(missing_codes) code
            where pgmiss_private.is_number(code) is not true and (code ~ '^[-+.,;\s]*\d[-+.,;\se\d]*$') is not false) then
            array['holds numbers, but has a missing code that is not one', 'Give codes such as -1 or 999.']
        when d.kind = 'readings' and measure is null then array['needs a measure', 'Give one of level, amount and total.']
        when rule = 'learned' and d.direction = 'past' then
            array['has the rule learned, which reads later readings too', 'With direction past, use another rule.']
    end) checked (problem) where problem is not null;
end $$;
