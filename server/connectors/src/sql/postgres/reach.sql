-- The stored functions that a call may run, and whatever it may reach that has effects which no
-- rollback takes back. $1 names the tables that it writes and $2 all that it mentions. $3 says
-- whether it changes the schema.
--
-- The database records what a view, a default or a constraint depends on. It records nothing for
-- most functions, so their code is taken to use each function and each table that it names.
WITH RECURSIVE reached (class, oid, is_written) AS (
    SELECT CAST('pg_class' AS regclass), oid, lower(relname) = ANY ($1) FROM pg_class
    WHERE (lower(relname) = ANY ($1) OR lower(relname) = ANY ($2)) AND relkind IN ('r', 'p', 'v', 'f')
    UNION
    SELECT CAST('pg_proc' AS regclass), evtfoid, true FROM pg_event_trigger WHERE $3 AND evtenabled <> 'D'
    UNION
    SELECT next.* FROM reached r, LATERAL (
        -- What a read of a relation runs.
        SELECT * FROM (
            SELECT CAST('pg_rewrite' AS regclass), oid, r.is_written FROM pg_rewrite
            WHERE ev_class = r.oid AND (ev_type = '1' OR r.is_written)
            UNION ALL SELECT CAST('pg_policy' AS regclass), oid, false FROM pg_policy WHERE polrelid = r.oid
        ) AS on_read WHERE r.class = CAST('pg_class' AS regclass)
        -- What a write to it runs besides.
        UNION ALL SELECT CAST(class AS regclass), oid, true FROM (
            SELECT 'pg_class', conrelid FROM pg_constraint
            WHERE confrelid = r.oid AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
            UNION ALL SELECT 'pg_class', inhrelid FROM pg_inherits WHERE inhparent = r.oid
            UNION ALL SELECT 'pg_trigger', oid FROM pg_trigger WHERE tgrelid = r.oid AND NOT tgisinternal AND tgenabled <> 'D'
            UNION ALL SELECT 'pg_trigger', oid FROM pg_trigger WHERE tgrelid = r.oid AND tgparentid <> 0 AND tgenabled <> 'D'
            UNION ALL SELECT 'pg_attrdef', oid FROM pg_attrdef WHERE adrelid = r.oid
            UNION ALL SELECT 'pg_constraint', oid FROM pg_constraint WHERE conrelid = r.oid AND contype = 'c'
            UNION ALL SELECT 'pg_type', t.oid FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
            WHERE a.attrelid = r.oid AND t.typtype = 'd'
        ) AS on_write (class, oid) WHERE r.class = CAST('pg_class' AS regclass) AND r.is_written
        UNION ALL SELECT CAST('pg_constraint' AS regclass), oid, true FROM pg_constraint
        WHERE r.class = CAST('pg_type' AS regclass) AND contypid = r.oid
        -- What any of those depends on.
        UNION ALL SELECT CAST(refclassid AS regclass), refobjid, r.is_written OR refclassid <> CAST('pg_class' AS regclass)
        FROM pg_depend WHERE r.class <> CAST('pg_class' AS regclass) AND classid = r.class AND objid = r.oid
            AND refclassid IN (CAST('pg_class' AS regclass), CAST('pg_proc' AS regclass), CAST('pg_operator' AS regclass))
        -- What a function's code names.
        UNION ALL SELECT named.* FROM pg_proc p, LATERAL (
            SELECT CAST('pg_proc' AS regclass), oid, true FROM pg_proc
            WHERE pronamespace <> CAST('pg_catalog' AS regnamespace) AND proname = ANY (ARRAY(
                SELECT CAST(coalesce(name[1], lower(name[2])) AS name)
                FROM regexp_matches(p.prosrc, '(?:"([^"]+)"|([\w$]+))\s*\(', 'g') AS name
            ))
            UNION ALL SELECT CAST('pg_class' AS regclass), oid, p.prosrc ~* '\m(insert|update|delete|merge|truncate|execute)\M'
            FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'f') AND lower(relname) = ANY (
                (SELECT regexp_split_to_array(lower(p.prosrc), '\W+') || string_to_array(lower(p.prosrc), '"'))::text[]
            )
        ) AS named WHERE r.class = CAST('pg_proc' AS regclass) AND p.oid = r.oid
    ) AS next (class, oid, is_written)
), outside (pattern) AS (
    SELECT '\m(dblink\w*|(?<!net\.)http(_\w+)?|pg_background\w*|lo_export|pg_file_\w+|setval'
        '|pg_(terminate|cancel)_backend|pg_reload_conf|pg_stat_reset\w*|pg_logical_emit_message|pg_\w+_replication_slot'
        '|aws_lambda\.invoke|query_export_to_s3)"?\s*\(|\mcopy\M[^;]*\m(to|program)\M'
)
SELECT 'function' AS kind, CAST(p.proname AS text) AS name, coalesce(p.proargnames, '{}') AS parameters,
    CASE WHEN l.lanname IN ('sql', 'plpgsql') THEN body.code ELSE '' END AS code,
    p.provolatile = 'v' AS is_volatile,
    CASE WHEN l.lanname IN ('c', 'internal') THEN p.proname || '( ' || p.prosrc || '(' ~* pattern
        ELSE NOT l.lanpltrusted OR body.code ~* pattern END AS has_outside_effects
FROM outside, reached r JOIN pg_proc p ON p.oid = r.oid JOIN pg_language l ON l.oid = p.prolang,
    LATERAL (SELECT coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)) AS body (code)
WHERE r.class = CAST('pg_proc' AS regclass)
UNION ALL
SELECT 'foreign table', CAST(c.relname AS text), '{}', '', false, true FROM reached r JOIN pg_class c ON c.oid = r.oid
WHERE r.class = CAST('pg_class' AS regclass) AND r.is_written AND c.relkind = 'f'
UNION ALL
SELECT 'rule or view', CAST(CAST(w.ev_class AS regclass) AS text), '{}', '', false, true
FROM outside, reached r JOIN pg_rewrite w ON w.oid = r.oid
-- With `w.oid` here, the planner would print and search every view in the database before the join.
WHERE r.class = CAST('pg_rewrite' AS regclass) AND pg_get_ruledef(r.oid) ~* split_part(pattern, '|\mcopy', 1)
