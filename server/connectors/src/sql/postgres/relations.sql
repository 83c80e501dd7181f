-- Tables and views: those whose oids are in $1 or, if that is null, all of the users' own.
SELECT CAST(c.oid AS bigint) AS oid,
    CASE WHEN pg_table_is_visible(c.oid) THEN CAST(c.relname AS text) ELSE n.nspname || '.' || c.relname END AS name,
    format('%I.%I', n.nspname, c.relname) AS sql,
    lower(c.relname) AS bare,
    CASE WHEN NOT pg_table_is_visible(c.oid) THEN lower(n.nspname) END AS namespace,
    CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END AS view_query,
    (SELECT lower(relname) FROM pg_class WHERE c.relispartition AND oid = pg_partition_root(c.oid)) AS partition_of,
    c.relkind IN ('r', 'p') AS can_lock,
    CAST(coalesce((
        SELECT json_agg(json_build_object(
            'name', a.attname,
            'default', CASE WHEN a.attidentity <> '' THEN 'nextval()' ELSE coalesce(pg_get_expr(d.adbin, d.adrelid), t.typdefault) END,
            'is_computed', a.attgenerated <> '',
            'is_number', t.typcategory = 'N',
            'is_key', EXISTS (
                SELECT FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'p' AND a.attnum = ANY (k.conkey)
                AND NOT EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = c.oid AND g.attnum = ANY (k.conkey) AND g.attgenerated <> '')
            )
        ) ORDER BY a.attnum)
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ), '[]') AS text) AS columns,
    CAST(coalesce((
        SELECT json_agg(json_build_object(
            'code', CASE WHEN p.proname = 'moddatetime'
                THEN format('NEW.%I := now();', split_part(encode(g.tgargs, 'escape'), '\', 1)) ELSE p.prosrc END,
            'condition', coalesce(substring(pg_get_triggerdef(g.oid) FROM ' WHEN \((.*)\) EXECUTE '), ''),
            -- The bits of `tgtype`: 1 for each row, 2 before, 4 insert, 16 update.
            'on_insert', g.tgtype & 4 <> 0,
            'on_update', g.tgtype & 16 <> 0,
            'may_set_row', g.tgtype & 3 = 3,
            'names_columns', CAST(g.tgattr AS text) <> ''
        ) ORDER BY g.tgname)
        FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
        WHERE g.tgrelid = c.oid AND NOT g.tgisinternal AND g.tgparentid = 0 AND g.tgenabled IN ('O', 'A')
    ), '[]') AS text) AS triggers,
    array_to_string(ARRAY(
        SELECT line || E'\n' FROM (
            SELECT 0, 0, concat(CASE WHEN c.relkind IN ('v', 'm') THEN 'VIEW ' ELSE 'TABLE ' END, quote_ident(c.relname),
                ' ' || pg_get_expr(c.relpartbound, c.oid))
            UNION ALL SELECT 1, a.attnum, concat('  ', quote_ident(a.attname), ' ', format_type(a.atttypid, a.atttypmod),
                CASE WHEN a.attnotnull THEN ' NOT NULL' END, CASE WHEN a.attidentity <> '' THEN ' IDENTITY' END,
                ' DEFAULT ' || pg_get_expr(d.adbin, d.adrelid))
            FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
            UNION ALL SELECT 2, 0, concat('  CONSTRAINT ', quote_ident(conname), ' ', pg_get_constraintdef(oid))
            FROM pg_constraint WHERE conrelid = c.oid
            UNION ALL SELECT 3, 0, pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid
            UNION ALL SELECT 4, 0, concat(pg_get_triggerdef(g.oid), ' -- ', g.tgenabled, ' ', md5(p.prosrc))
            FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid WHERE g.tgrelid = c.oid AND NOT g.tgisinternal
            UNION ALL SELECT 5, 0, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = c.oid
        ) AS lines (part, place, line) ORDER BY part, place, line
    ), '') AS schema
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE CASE WHEN CAST($1 AS bigint[]) IS NULL
    THEN c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ELSE CAST(c.oid AS bigint) = ANY ($1) END
