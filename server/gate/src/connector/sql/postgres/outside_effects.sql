-- A table that a write to those named in $1 may reach, and that has effects which no rollback
-- takes back. A trigger is taken to write each table that its code mentions.
WITH RECURSIVE reached (oid) AS (
    SELECT oid FROM pg_class WHERE lower(relname) = ANY ($1) AND relkind IN ('r', 'p', 'v', 'f')
    UNION
    SELECT next.oid FROM reached, LATERAL (
        SELECT conrelid FROM pg_constraint
        WHERE confrelid = reached.oid AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
        UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = reached.oid
        UNION SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
        WHERE r.ev_class = reached.oid AND d.classid = CAST('pg_rewrite' AS regclass) AND d.refclassid = CAST('pg_class' AS regclass)
        UNION SELECT c.oid FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
        JOIN pg_class c ON lower(c.relname) = ANY (regexp_split_to_array(lower(p.prosrc), '\W+')) AND c.relkind IN ('r', 'p', 'v', 'f')
        WHERE g.tgrelid = reached.oid AND NOT g.tgisinternal
    ) AS next (oid)
)
SELECT CAST(c.relname AS text) FROM reached JOIN pg_class c USING (oid)
WHERE c.relkind = 'f' OR EXISTS (
    SELECT FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid JOIN pg_language l ON l.oid = p.prolang
    WHERE g.tgrelid = c.oid AND NOT g.tgisinternal AND g.tgenabled <> 'D' AND (
        (NOT l.lanpltrusted AND l.lanname NOT IN ('c', 'internal'))
        OR p.prosrc ~* '\m(dblink\w*|(?<!net\.)http(_\w+)?|pg_background\w*|lo_export|pg_file_\w+|setval|pg_terminate_backend)\s*\(|\mcopy\M[^;]*\m(to|program)\M'
    )
)
LIMIT 1
