//! A commit may differ from its preview in times, random values and new ids, and in nothing else.

use std::collections::BTreeSet;

use crate::harness::{Db, Reply, SqlFixture, default_tenant, wait_until};

on_both_databases!(
    a_value_that_depends_on_the_clock_is_shown_and_compared,
    only_a_value_that_is_generated_at_commit_is_not_compared,
    a_change_that_no_commit_could_repeat_is_refused_before_anyone_signs,
    a_computed_column_is_shown_and_its_row_can_be_put_back,
    a_new_id_stands_for_its_own_row,
    a_generated_value_may_be_written_through_a_view,
);

const POLICY: &str = "roles.coder = { tools = ['crm_*'], write = ['table:*'] }";

async fn start(db: Db, sqlite: &str, postgres: &str) -> SqlFixture {
    SqlFixture::new(db, if db == Db::Sqlite { sqlite } else { postgres }, POLICY, "").await
}

/// Returns the columns that the card says are generated at commit, as `table.column`.
async fn generated_columns(shop: &SqlFixture, action: &Reply) -> String {
    assert_eq!(action["status"], "needs_approval", "{}", action.text);
    let gate = shop.gate.gate();
    let admin = gate.identity.people(&default_tenant()).await.unwrap().remove(0);
    let card = gate.views.card(&admin, action.id().parse().unwrap(), None).await.unwrap().0;
    let mut names = BTreeSet::new();
    for records in card.preview.unwrap().table_changes {
        let made = records.columns.iter().filter(|column| column.formula.is_some());
        names.extend(made.map(|column| format!("{}.{}", records.table, column.name)));
    }
    Vec::from_iter(names).join(" ")
}

async fn assert_commits_with_generated(shop: &SqlFixture, sql: &str, columns: &str) -> Reply {
    let action = shop.propose(sql).await;
    assert_eq!(generated_columns(shop, &action).await, columns, "{sql}");
    shop.sign_and_commit(&action).await.assert_status("succeeded")
}

async fn a_value_that_depends_on_the_clock_is_shown_and_compared(db: Db) {
    let cancels = "CASE WHEN expires < CURRENT_TIMESTAMP THEN 'cancelled' ELSE status END";
    let in_trigger = cancels.replace("expires", "NEW.expires").replace("status", "NEW.status");
    let tables = ["stated", "triggered", "stamped", "stamped_later"];
    let mut schema = String::new();
    for table in tables {
        schema += &format!(
            "CREATE TABLE {table} (id integer PRIMARY KEY, n integer, status text, ended timestamp, expires timestamp);
             INSERT INTO {table} VALUES (1, 0, 'active', NULL, '2001-01-01'), (2, 0, 'active', NULL, NULL);"
        );
    }
    let sqlite = format!(
        "{schema} CREATE TRIGGER cancel AFTER UPDATE OF n ON triggered BEGIN
             UPDATE triggered SET status = {in_trigger} WHERE id = NEW.id; END;
         CREATE TRIGGER stamp AFTER UPDATE OF n ON stamped WHEN NEW.expires < CURRENT_TIMESTAMP BEGIN
             UPDATE stamped SET ended = CURRENT_TIMESTAMP WHERE id = NEW.id; END"
    );
    let postgres = format!(
        "{schema} CREATE FUNCTION cancel() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN NEW.status := {in_trigger}; RETURN NEW; END $$;
         CREATE TRIGGER cancel BEFORE UPDATE OF n ON triggered FOR EACH ROW EXECUTE FUNCTION cancel();
         CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN IF NEW.expires < now() THEN NEW.ended := now(); END IF; RETURN NEW; END $$;
         CREATE TRIGGER stamp BEFORE UPDATE OF n ON stamped FOR EACH ROW EXECUTE FUNCTION stamp()"
    );
    let shop = start(db, &sqlite, &postgres).await;
    let calls = [
        format!("UPDATE stated SET status = {cancels}"),
        "UPDATE triggered SET n = 1".to_owned(),
        "UPDATE stamped SET n = 1".to_owned(),
        "UPDATE stamped_later SET n = 1;
         UPDATE stamped_later SET ended = CURRENT_TIMESTAMP WHERE expires < CURRENT_TIMESTAMP"
            .to_owned(),
    ];

    // The second row must expire after the previews, and the database's clock cannot be set.
    let has_expired = async |table: &str| {
        shop.crm.count(&format!("{table} WHERE id = 2 AND expires < CURRENT_TIMESTAMP")).await == 1
    };
    let mut actions = Vec::new();
    for (table, sql) in tables.iter().zip(&calls) {
        for seconds in 1.. {
            let soon = match db {
                Db::Sqlite => format!("datetime('now', '+{seconds} seconds')"),
                Db::Postgres => format!("now() + interval '{seconds} seconds'"),
            };
            shop.crm.execute(&format!("UPDATE {table} SET expires = {soon} WHERE id = 2")).await;
            let action = shop.propose(sql).await;
            if !has_expired(table).await {
                actions.push(action);
                break;
            }
        }
    }
    for action in &actions[..2] {
        assert_eq!(generated_columns(&shop, action).await, "");
        let card = shop.admin.card(action).await;
        card.assert_contains("'active' → 'cancelled'").assert_contains("depends on the clock");
    }
    for (table, action) in tables.iter().zip(&actions) {
        wait_until(async || has_expired(table).await).await;
        shop.sign_and_commit(action).await.assert_refused("stale", "target_changed");
        let changed = format!("{table} WHERE n <> 0 OR status <> 'active' OR ended IS NOT NULL");
        assert_eq!(shop.crm.count(&changed).await, 0, "{table}");
    }
    for sql in &calls {
        shop.sign_and_commit(&shop.propose(sql).await).await.assert_status("succeeded");
    }
    assert_eq!(shop.crm.count("triggered WHERE status = 'cancelled'").await, 2);
}

async fn only_a_value_that_is_generated_at_commit_is_not_compared(db: Db) {
    let shop = start(
        db,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v text, n integer, at timestamp);
         INSERT INTO t VALUES (1, 'a', 3, NULL);
         CREATE TABLE d (id INTEGER PRIMARY KEY, v text, token text DEFAULT (lower(hex(randomblob(8)))),
             era text DEFAULT (CASE WHEN date('now') > '2001' THEN 'new' END), made integer DEFAULT (unixepoch()), seen text);
         CREATE TABLE trail (d integer, row text);
         CREATE TRIGGER seen AFTER UPDATE ON d BEGIN UPDATE d SET seen = datetime('now') WHERE id = NEW.id; END;
         CREATE TRIGGER trail AFTER INSERT ON d BEGIN INSERT INTO trail VALUES (NEW.id, json_object('id', NEW.id)); END",
        "CREATE TABLE t (id integer PRIMARY KEY, v text, n bigint, at timestamp);
         INSERT INTO t VALUES (1, 'a', 3, NULL);
         CREATE FUNCTION token(size int) RETURNS text LANGUAGE plpgsql AS $$
             DECLARE id text := '';
             BEGIN FOR i IN 1..size LOOP id := id || substr('abcdef', 1 + floor(random() * 6)::int, 1); END LOOP;
             RETURN id; END $$;
         CREATE FUNCTION era() RETURNS text LANGUAGE sql AS $$ SELECT CASE WHEN now() > '2001-01-01' THEN 'new' END $$;
         CREATE FUNCTION utc() RETURNS timestamp LANGUAGE sql RETURN now() AT TIME ZONE 'utc';
         CREATE TABLE d (id serial PRIMARY KEY, v text, token text DEFAULT token(20),
             era text DEFAULT era(), made numeric DEFAULT extract(epoch FROM now()), seen timestamp);
         CREATE TABLE trail (d integer, row jsonb);
         CREATE FUNCTION seen() RETURNS trigger LANGUAGE plpgsql AS $$
             DECLARE at timestamp; BEGIN SELECT utc() INTO at; NEW.seen = at; RETURN NEW; END $$;
         CREATE TRIGGER seen BEFORE UPDATE ON d FOR EACH ROW EXECUTE FUNCTION seen();
         CREATE FUNCTION trail() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN INSERT INTO trail VALUES (NEW.id, to_jsonb(NEW)); RETURN NULL; END $$;
         CREATE TRIGGER trail AFTER INSERT ON d FOR EACH ROW EXECUTE FUNCTION trail()",
    )
    .await;
    let common = [
        ("at = coalesce(at, CURRENT_TIMESTAMP)", "t.at"),
        ("at = (SELECT CURRENT_TIMESTAMP)", "t.at"),
        ("v = 'gone-' || id || '-' || random()", "t.v"),
        ("v = CASE WHEN CURRENT_DATE > '2001-01-01' THEN 'x' END", ""),
        ("n = CAST(CURRENT_DATE > '2001-01-01' AS integer)", ""),
        ("n = n + length(CAST(CURRENT_DATE AS text))", ""),
        (
            "at = CASE WHEN CURRENT_DATE > '2999-01-01' THEN CURRENT_TIMESTAMP ELSE '2001-01-01' END",
            "",
        ),
    ];
    let own: &[_] = match db {
        Db::Sqlite => &[
            ("at = datetime('now', '+' || n || ' days')", "t.at"),
            ("n = strftime('%s', 'now') * 1000", "t.n"),
            ("n = strftime('%Y', 'now')", ""),
            ("at = datetime(at, '+1 day', 'subsec')", ""),
            ("v = substr(random() || date('now'), -10, 4)", ""),
            ("n = unixepoch() / 1000000000", ""),
        ],
        Db::Postgres => &[
            ("at = now() + n * interval '1 day'", "t.at"),
            ("at = greatest(at, now()) + interval '30 days'", "t.at"),
            ("v = substr(md5(random()::text), 1, 8)", "t.v"),
            ("n = extract(year FROM now())", ""),
            ("v = to_char(now(), 'YYYY')", ""),
        ],
    };
    for (set, columns) in common.iter().chain(own) {
        assert_commits_with_generated(&shop, &format!("UPDATE t SET {set}"), columns).await;
    }
    let made = "d.id d.made d.token trail.d trail.row";
    assert_commits_with_generated(&shop, "INSERT INTO d (v) VALUES ('a')", made).await;
    assert_commits_with_generated(&shop, "UPDATE d SET v = 'b', seen = '2001-01-01'", "d.seen")
        .await;
    // Ids that are copied from another table are not generated, even though the call also generates
    // one.
    shop.crm.execute("CREATE TABLE p AS SELECT 70 AS id, 'p' AS v").await;
    let mixed = "INSERT INTO d (id, v) SELECT * FROM p; INSERT INTO d (v) VALUES ('c')";
    let action = shop.propose(mixed).await;
    shop.crm.execute("UPDATE p SET id = 80").await;
    if action["status"] != "blocked" {
        shop.sign_and_commit(&action).await.assert_refused("stale", "target_changed");
    }
    assert_eq!(shop.crm.count("d").await, 1);
}

async fn a_change_that_no_commit_could_repeat_is_refused_before_anyone_signs(db: Db) {
    let schema = "CREATE TABLE t (id integer PRIMARY KEY, v text, n double precision);
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100)
        INSERT INTO t SELECT n, 'a', 1 FROM numbers";
    let shop = start(db, schema, schema).await;
    for (sql, column) in [
        ("UPDATE t SET v = CASE WHEN random() < random() THEN 'b' ELSE v END", "`t.v`"),
        ("UPDATE t SET n = n * random()", "`t.n`"),
        ("UPDATE t SET n = r.n FROM (SELECT random() AS n) AS r", "`t.n`"),
    ] {
        shop.propose(sql)
            .await
            .assert_status("blocked")
            .assert_contains(column)
            .assert_contains("work its value out");
    }
    assert_eq!(shop.crm.count("t WHERE v = 'a' AND n = 1").await, 100);
}

async fn a_computed_column_is_shown_and_its_row_can_be_put_back(db: Db) {
    let schema = |id| {
        format!(
            "CREATE TABLE t (id {id} PRIMARY KEY, tier text GENERATED ALWAYS AS (CASE WHEN id <= 20 THEN 'early' ELSE 'late' END) STORED,
                 code text GENERATED ALWAYS AS ('C' || CAST(id AS text)) STORED, n integer, twice integer GENERATED ALWAYS AS (n * 2) STORED);
             INSERT INTO t (n) VALUES (1)"
        )
    };
    let shop = start(db, &schema("INTEGER"), &schema("serial")).await;
    let insert = shop.propose("INSERT INTO t (n) VALUES (2)").await;
    assert_eq!(generated_columns(&shop, &insert).await, "t.code t.id");
    shop.admin.card(&insert).await.assert_contains("'early'");
    shop.crm
        .execute("WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 30) INSERT INTO t (n) SELECT 0 FROM r")
        .await;
    shop.sign_and_commit(&insert).await.assert_refused("stale", "target_changed");

    for sql in ["UPDATE t SET n = 21 WHERE id = 1", "DELETE FROM t WHERE id = 1"] {
        let action = shop.propose(sql).await;
        shop.admin.card(&action).await.assert_contains("twice");
        shop.sign_and_commit(&action).await.assert_status("succeeded");
        shop.sign_and_commit(&shop.agent.undo(&action).await).await.assert_status("succeeded");
        assert_eq!(shop.crm.count("t WHERE id = 1 AND twice = 2").await, 1, "{sql}");
    }
}

async fn a_new_id_stands_for_its_own_row(db: Db) {
    let schema = |id| {
        format!(
            "CREATE TABLE t (id {id} PRIMARY KEY, v text); CREATE TABLE c (t integer);
             CREATE TABLE p (v text); INSERT INTO p VALUES ('a')"
        )
    };
    let shop = start(db, &schema("INTEGER"), &schema("serial")).await;
    let sql = "INSERT INTO t (v) VALUES ('a'), ('b'); INSERT INTO c SELECT t.id FROM t JOIN p ON p.v = t.v";
    let action = shop.propose(sql).await;
    shop.crm.execute("UPDATE p SET v = 'b'").await;
    shop.sign_and_commit(&action).await.assert_refused("stale", "target_changed");
    assert_commits_with_generated(&shop, sql, "c.t t.id").await;
    assert_eq!(shop.crm.query_column("SELECT v FROM t JOIN c ON c.t = t.id").await, ["b"]);
}

async fn a_generated_value_may_be_written_through_a_view(db: Db) {
    let shop = start(
        db,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v text, at timestamp);
         CREATE VIEW front AS SELECT v AS name, at AS seen FROM t;
         CREATE TRIGGER adds INSTEAD OF INSERT ON front BEGIN INSERT INTO t (v, at) VALUES (NEW.name, NEW.seen); END",
        "CREATE TABLE t (id serial, v text, at timestamp) PARTITION BY LIST (v);
         CREATE TABLE part PARTITION OF t DEFAULT;
         CREATE VIEW front AS SELECT v AS name, at AS seen FROM t",
    )
    .await;
    assert_commits_with_generated(
        &shop,
        "INSERT INTO front VALUES ('a', CURRENT_TIMESTAMP)",
        "t.at t.id",
    )
    .await;
    if db == Db::Postgres {
        assert_commits_with_generated(
            &shop,
            "INSERT INTO part (v, at) VALUES ('b', now())",
            "t.at t.id",
        )
        .await;
        assert_commits_with_generated(&shop, "UPDATE front SET seen = now()", "t.at").await;
    }
}
