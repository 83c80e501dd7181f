-- Written for PostgreSQL. server/store/src/dialect.rs respells the types for SQLite.
-- Times are milliseconds since the Unix epoch.

-- The gate's key has this fingerprint. No other may work on this database.
CREATE TABLE keyhole (fingerprint BYTEA);
INSERT INTO keyhole (fingerprint) VALUES (NULL);

-- The epoch rises with every change to who may do what. A write that was judged under an older
-- epoch is refused.
CREATE TABLE tenants (
    tenant TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL
);

CREATE TABLE policies (
    tenant TEXT NOT NULL,
    version BIGINT NOT NULL,
    source TEXT NOT NULL,
    at BIGINT NOT NULL,
    author TEXT NOT NULL,
    action_id BYTEA,
    PRIMARY KEY (tenant, version)
);

-- `target` is `everything`, or `agent`, `role` or `connector` and a name.
CREATE TABLE freezes (
    tenant TEXT NOT NULL,
    target TEXT NOT NULL,
    PRIMARY KEY (tenant, target)
);

-- The calls that people have lately made by editing others. The policy may allow them, and they must
-- still be looked up.
CREATE TABLE edits (
    tenant TEXT NOT NULL,
    call_hash BYTEA NOT NULL,
    until BIGINT NOT NULL,
    PRIMARY KEY (tenant, call_hash)
);

-- One that has ended is remembered for a while, so that it is not announced again and again.
CREATE TABLE alerts (
    tenant TEXT NOT NULL,
    id BYTEA NOT NULL,
    alert TEXT NOT NULL,
    ended_at BIGINT,
    PRIMARY KEY (tenant, id)
);

-- An MCP connector's tool definitions: as its server last listed them, and as they were accepted.
CREATE TABLE upstreams (
    tenant TEXT NOT NULL,
    connector TEXT NOT NULL,
    offered TEXT NOT NULL,
    accepted TEXT NOT NULL,
    PRIMARY KEY (tenant, connector)
);

CREATE TABLE agents (
    id BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    owner TEXT,
    token_hash BYTEA NOT NULL UNIQUE,
    revoked_at BIGINT
);
CREATE UNIQUE INDEX agents_by_name ON agents (tenant, name) WHERE revoked_at IS NULL;

-- All that a child run may do is in its signed manifest, so an edit here gains it nothing.
CREATE TABLE child_runs (
    id BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    origin BYTEA NOT NULL REFERENCES agents (id),
    token_hash BYTEA NOT NULL UNIQUE,
    expires_at BIGINT NOT NULL,
    manifest TEXT NOT NULL
);

-- The project folder that a run's first call named.
CREATE TABLE run_roots (
    tenant TEXT NOT NULL,
    run_hash BYTEA NOT NULL,
    root TEXT NOT NULL,
    PRIMARY KEY (tenant, run_hash)
);

CREATE TABLE people (
    id BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    group_names TEXT NOT NULL,
    state TEXT NOT NULL,
    nomination TEXT NOT NULL
);
CREATE UNIQUE INDEX people_by_name ON people (tenant, name) WHERE state <> 'revoked';

-- A person has at most one link for making a passkey.
CREATE TABLE links (
    person_id BYTEA PRIMARY KEY REFERENCES people (id),
    hash BYTEA NOT NULL UNIQUE,
    is_recovery BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- `id` is the SHA-256 of the credential's. `passkey` stays as it was enrolled, so that every stored
-- signature verifies again.
CREATE TABLE passkeys (
    id BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    person_id BYTEA NOT NULL REFERENCES people (id),
    passkey TEXT NOT NULL,
    host TEXT NOT NULL,
    device TEXT NOT NULL,
    state TEXT NOT NULL,
    added_at BIGINT NOT NULL,
    counter BIGINT NOT NULL
);
CREATE INDEX passkeys_by_tenant ON passkeys (tenant, state);

-- A session has no passkey until someone signs in.
CREATE TABLE sessions (
    id_hash BYTEA PRIMARY KEY,
    passkey_id BYTEA,
    device TEXT,
    started_at BIGINT,
    data TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_passkey ON sessions (passkey_id);

-- An action's content and history are in the log. This row locks it and finds it.
CREATE TABLE actions (
    id BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    status TEXT NOT NULL,
    step BIGINT NOT NULL,
    deadline BIGINT,
    retry_key BYTEA,
    call_hash BYTEA,
    call_number BIGINT,
    retry_until BIGINT,
    queue_item TEXT,
    queue_words TEXT,
    queue_agent TEXT
) /* clustered */;
CREATE UNIQUE INDEX actions_by_retry_key ON actions (retry_key) WHERE retry_key IS NOT NULL;
CREATE INDEX actions_by_call ON actions (call_hash, call_number) WHERE call_hash IS NOT NULL;
CREATE INDEX actions_taking_retries ON actions (call_hash, retry_until)
    WHERE call_hash IS NOT NULL AND retry_until IS NOT NULL;
CREATE INDEX actions_by_deadline ON actions (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX actions_waiting ON actions (tenant, status, id, queue_agent)
    WHERE status IN ('needs_approval', 'unknown');

-- The records that open writes have. `slot` is the holder with its members, so that a run which
-- writes one record again and again has one row.
CREATE TABLE holds (
    tenant TEXT NOT NULL,
    scope BYTEA NOT NULL,
    slot BYTEA NOT NULL,
    holder BYTEA NOT NULL,
    members BYTEA NOT NULL,
    action_id BYTEA NOT NULL,
    until BIGINT NOT NULL,
    PRIMARY KEY (scope, tenant, slot)
);
CREATE INDEX holds_by_action ON holds (action_id);

-- What was taken from each budget's account in each slot of time, in millionths.
CREATE TABLE spends (
    tenant TEXT NOT NULL,
    account BYTEA NOT NULL,
    slot BIGINT NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (tenant, account, slot)
) /* clustered */;

-- A row only finds a grant. Its terms and signatures are in its action's log.
CREATE TABLE grants (
    action_id BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    holder BYTEA NOT NULL,
    until BIGINT NOT NULL
);
CREATE INDEX grants_by_holder ON grants (holder);

CREATE TABLE grant_uses (
    tenant TEXT NOT NULL,
    grant_id BYTEA NOT NULL,
    action_id BYTEA NOT NULL,
    PRIMARY KEY (tenant, grant_id, action_id)
) /* clustered */;

-- A notice is written with its log entry, and deleted once it has been sent. `subject` is its action,
-- if it has one. `lease` marks those that a gate has taken.
CREATE TABLE outbox (
    channel TEXT NOT NULL,
    subject BYTEA NOT NULL,
    step BIGINT NOT NULL,
    at BIGINT NOT NULL,
    due BIGINT NOT NULL,
    lease BIGINT,
    body TEXT NOT NULL,
    PRIMARY KEY (channel, subject, step)
);
CREATE INDEX outbox_by_due ON outbox (channel, due);

CREATE TABLE log (
    id BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    tenant TEXT NOT NULL,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    action_id BYTEA,
    step BIGINT,
    payload_hash BYTEA NOT NULL,
    salt BYTEA NOT NULL,
    payload TEXT NOT NULL
);
CREATE UNIQUE INDEX log_by_action ON log (action_id, step);

-- One sequencer gives committed entries their places, in the order of their ids. It has reached this one.
-- `turn` rises with each change to the index, so that one which was worked out meanwhile is not saved.
CREATE TABLE sequencer (last_id BIGINT NOT NULL, turn BIGINT NOT NULL);
INSERT INTO sequencer (last_id, turn) VALUES (0, 0);

-- The hashes from which a tenant's tree goes on, and their HMAC under the gate's key.
CREATE TABLE heads (
    tenant TEXT PRIMARY KEY,
    size BIGINT NOT NULL,
    frontier BYTEA NOT NULL,
    seal BYTEA NOT NULL
);

-- 256 leaves of a tree: their entries' ids, and the hashes that they added.
CREATE TABLE leaves (
    tenant TEXT NOT NULL,
    chunk BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    ids BYTEA NOT NULL,
    hashes BYTEA NOT NULL,
    PRIMARY KEY (tenant, chunk)
);
CREATE INDEX leaves_by_id ON leaves (tenant, last_id);

-- The places that have a term, among the 65,536 of a block, as a Roaring bitmap. An action's place is
-- that of its first step. New rows all go into the last block, which keeps writing cheap.
CREATE TABLE postings (
    tenant TEXT NOT NULL,
    block BIGINT NOT NULL,
    term BYTEA NOT NULL,
    count BIGINT NOT NULL,
    places BYTEA NOT NULL,
    PRIMARY KEY (tenant, block, term)
);

-- What an undo or a card needs, such as a file's old contents or a page of rows, by its SHA-256.
-- Secret arguments are here too, and not in the log.
CREATE TABLE kept (
    action_id BYTEA NOT NULL,
    hash BYTEA NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (action_id, hash)
);

-- What `store` connectors hold. `space` is `memory`, `files` or `inbox`. An inbox keeps every version,
-- and the others only the last, which has no content once it has been deleted.
CREATE TABLE items (
    tenant TEXT NOT NULL,
    connector TEXT NOT NULL,
    owner TEXT NOT NULL,
    space TEXT NOT NULL,
    name BYTEA NOT NULL,
    version BIGINT NOT NULL,
    content BYTEA,
    action_id BYTEA NOT NULL,
    PRIMARY KEY (tenant, connector, owner, space, name, version)
);
