-- The relation `target` by itself, as one JSON document.
-- Each column's type, and then each type that a domain stands on.
types(attnum, oid, typmod) AS (
    SELECT attnum, atttypid, atttypmod FROM pg_attribute, target
    WHERE attrelid = target.oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype, greatest(typmod, typtypmod) FROM types JOIN pg_type USING (oid) WHERE typtype = 'd'
)
SELECT json_build_object(
    'sort', relkind,
    'hides_rows', row_security_active(target.oid),
    -- Whether ties.sql could find anything. It takes long to plan.
    'has_ties', relkind <> 'r' OR relhastriggers OR relhasrules OR relhassubclass
        OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = target.oid)
        OR EXISTS (SELECT FROM pg_constraint WHERE target.oid IN (conrelid, confrelid) AND contype IN ('c', 'f', 'x'))
        OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = target.oid AND attgenerated <> '')
        OR EXISTS (
            SELECT FROM pg_index
            WHERE indrelid = target.oid AND indisunique AND (indpred IS NOT NULL OR indexprs IS NOT NULL)),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', attname,
            'declared', format_type(atttypid, atttypmod),
            -- Objects that a user or an extension makes are numbered from 16384.
            'built_in', CASE WHEN t.oid < 16384 THEN format_type(t.oid, typmod) END,
            'is_string', typcategory IN ('S', 'E'),
            'restricted', typtype = 'e' OR EXISTS (
                SELECT FROM types layer JOIN pg_constraint ON contypid = layer.oid AND contype = 'c'
                WHERE layer.attnum = pg_attribute.attnum),
            'collation', (
                SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation c
                WHERE c.oid = attcollation AND NOT collisdeterministic),
            'nullable', NOT attnotnull,
            -- A domain may have a default.
            'defaulted', atthasdef OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid),
            'generated', attgenerated <> '')
        FROM pg_attribute JOIN types USING (attnum) JOIN pg_type t ON t.oid = types.oid AND typtype <> 'd'
        WHERE attrelid = target.oid ORDER BY attnum),
    'indexes', ARRAY(
        SELECT json_build_object('unique', indisunique, 'primary', indisprimary, 'columns', ARRAY(
            SELECT attname FROM unnest(indkey) WITH ORDINALITY part(attnum, n) JOIN pg_attribute USING (attnum)
            WHERE attrelid = indrelid AND n <= indnkeyatts ORDER BY n))
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am am ON am.oid = i.relam
        WHERE indrelid = target.oid AND indisvalid AND indpred IS NULL AND indexprs IS NULL
          AND amname IN ('btree', 'hash')
        ORDER BY NOT indisprimary, indnkeyatts, indexrelid),
    'missing_grants', (
        SELECT json_object_agg(purpose, array_remove(ARRAY[
            CASE WHEN NOT has_schema_privilege(relnamespace, 'USAGE')
                THEN format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, current_user) END,
            (SELECT 'GRANT ' || string_agg(privilege, ', ') || format(' ON %s TO %I;', target.name, current_user)
             FROM unnest(privileges::text[]) privilege
             WHERE NOT CASE privilege WHEN 'UPDATE' THEN has_any_column_privilege(target.oid, privilege)
                ELSE has_table_privilege(target.oid, privilege) END)], NULL))
        -- It takes UPDATE to lock a row.
        FROM (VALUES ('to_read', '{SELECT}'), ('to_update', '{SELECT,UPDATE}'), ('to_remove', '{SELECT,UPDATE,DELETE}'))
            AS needs(purpose, privileges)))
FROM target
