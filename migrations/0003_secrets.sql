-- An action's secrets, encrypted. Backups leave them out, and each row is deleted at `until`.
CREATE TABLE secret_values (
    action_id BYTEA NOT NULL,
    name BYTEA NOT NULL,
    ciphertext BYTEA NOT NULL,
    until BIGINT NOT NULL,
    PRIMARY KEY (action_id, name)
);
CREATE INDEX secret_values_by_until ON secret_values (until);

-- The actions whose marked secrets may still be in `kept`, in clear. Moving them takes the gate's
-- key, so the gate does that when it opens the database. They were stored as a list of two lists.
CREATE TABLE unencrypted_secrets (action_id BYTEA PRIMARY KEY);
INSERT INTO unencrypted_secrets (action_id)
    SELECT DISTINCT action_id FROM kept WHERE substr(bytes, 1, 2) = CAST('[[' AS BYTEA);
