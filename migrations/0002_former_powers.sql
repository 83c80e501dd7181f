-- The roles and groups that a person has had before, as JSON, each with the id of the last log entry
-- of that time. A signature counts only with the powers that its person has held ever since.
ALTER TABLE people ADD COLUMN former_powers TEXT NOT NULL DEFAULT '[]';

-- An agent whose owner was revoked is frozen until it has a new one.
ALTER TABLE agents ADD COLUMN needs_owner BIGINT NOT NULL DEFAULT 0;
UPDATE agents SET needs_owner = 1
WHERE lower(owner) IN (SELECT lower(name) FROM people WHERE people.tenant = agents.tenant AND state = 'revoked')
    AND lower(owner) NOT IN (SELECT lower(name) FROM people WHERE people.tenant = agents.tenant AND state <> 'revoked');
