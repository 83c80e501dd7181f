-- The sequences that a new row of the table $1 draws from if it has values only for the columns $2
-- and its first $3, each with how many values it has left. One that this user may not read is taken to be unused.
SELECT CAST(CAST(s.seqrelid AS regclass) AS text),
    CAST(least(9e18, greatest(0, CASE WHEN s.seqincrement > 0
        THEN least(s.seqmax, CASE a.atttypid WHEN CAST('int2' AS regtype) THEN 32767 WHEN CAST('int4' AS regtype) THEN 2147483647 END) - drawn.last
        ELSE drawn.last - s.seqmin END / abs(CAST(s.seqincrement AS numeric)))) AS bigint)
FROM pg_attribute a, pg_sequence s, LATERAL (
    SELECT coalesce(
        CASE WHEN has_sequence_privilege(s.seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(s.seqrelid) END,
        CAST(s.seqstart AS numeric) - s.seqincrement
    )
) AS drawn (last)
WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND lower(a.attname) <> ALL ($2) AND NOT s.seqcycle
    AND (SELECT count(*) FROM pg_attribute WHERE attrelid = a.attrelid AND attnum BETWEEN 1 AND a.attnum AND NOT attisdropped) > $3
    AND s.seqrelid IN (
        SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.classid = CAST('pg_attrdef' AS regclass) AND d.objid = f.oid
        WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum
        UNION SELECT objid FROM pg_depend
        WHERE refobjid = a.attrelid AND refobjsubid = a.attnum AND deptype = 'i' AND classid = CAST('pg_class' AS regclass)
    )
