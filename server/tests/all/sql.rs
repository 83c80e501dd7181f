//! The `sql` connector, on both kinds of database.

use std::fs;

use serde_json::json;
use sqlx::Executor;

use crate::harness::{Db, MINUTE, SqlFixture, TargetDatabase};

on_both_databases!(
    a_preview_counts_groups_and_pages_and_changes_nothing,
    cascades_and_triggers_are_counted_and_need_their_tables,
    upserts_and_several_statements_count_each_row_once,
    a_change_of_schema_says_what_is_lost_and_always_asks,
    a_commit_that_would_differ_is_rolled_back,
    clock_and_generated_values_do_not_make_a_commit_stale,
    a_failing_second_statement_changes_nothing,
    a_repointed_connector_makes_an_approval_stale,
    a_query_is_read_only_and_capped,
    small_changes_run_and_large_ones_ask,
    time_outs_and_limits_protect_the_database,
    two_runs_cannot_hold_the_same_row,
    an_undo_is_an_action_and_is_refused_once_a_row_has_changed,
    a_commit_whose_outcome_was_not_logged_is_settled_from_the_database,
);

const POLICY: &str = "
[roles.coder]
tools = ['crm_*']
write = ['table:*']

[roles.clerk]
tools = ['crm_*']
write = ['table:customers']
";
const SMALL_RUNS: &str =
    "[[routes]]\nname = 'small'\ntools = ['crm_execute']\nwhen = 'count <= 10'\ncontrol = 'allow'";

async fn shop(db: Db, routes: &str, settings: &str) -> SqlFixture {
    let (id, trigger) = match db {
        Db::Sqlite => (
            "INTEGER",
            "CREATE TRIGGER trail AFTER UPDATE OF plan ON customers BEGIN
                 INSERT INTO audit (customer) VALUES (NEW.id); END",
        ),
        Db::Postgres => (
            "serial",
            "CREATE FUNCTION trail() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN INSERT INTO audit (customer) VALUES (NEW.id); RETURN NEW; END';
             CREATE TRIGGER trail AFTER UPDATE OF plan ON customers FOR EACH ROW EXECUTE FUNCTION trail()",
        ),
    };
    let schema = format!(
        "CREATE TABLE customers (id integer PRIMARY KEY, name text UNIQUE, plan text, status text, seen timestamp);
         CREATE TABLE notes (id {id} PRIMARY KEY, customer integer REFERENCES customers ON DELETE CASCADE, note text);
         CREATE TABLE audit (id {id} PRIMARY KEY, customer integer, at timestamp DEFAULT CURRENT_TIMESTAMP);
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 3000)
         INSERT INTO customers SELECT n, 'c' || n, 'free', 'active', NULL FROM numbers;
         INSERT INTO notes (customer, note) VALUES (1, 'first'), (1, 'second'), (2, 'third');
         {trigger}"
    );
    SqlFixture::new(db, &schema, &[POLICY, routes].concat(), settings).await
}

async fn a_preview_counts_groups_and_pages_and_changes_nothing(db: Db) {
    let shop = shop(db, "", "").await;
    let sql = "UPDATE customers SET status = 'idle', name = CASE id WHEN 5 THEN 'five' ELSE name END WHERE id <= 2500";
    let action = shop.propose(sql).await.assert_status("needs_approval");
    let card = shop.admin.card(&action).await;
    let card = card
        .assert_contains("Update 2,500 rows in customers")
        .assert_contains("2,499 rows updated");
    card.assert_contains("name, status")
        .assert_contains("'c5' → 'five'")
        .assert_contains("'active' → 'idle'");

    let (mut shown, mut page) = (0, 1);
    while shown < 2499 {
        let text = shop.admin.page_text(&format!("/actions/{}?rows={page}", action.id())).await;
        assert!(
            text.contains(&format!(
                "rows {} to",
                countersign_types::format::format_number(shown + 1)
            )),
            "{text}"
        );
        (shown, page) = (shown + text.matches("'active' → 'idle'").count() as u64 - 1, page + 1);
    }
    assert_eq!(shown, 2499);

    assert_eq!(shop.crm.count("customers WHERE status = 'idle'").await, 0);
    // No lock is held while people decide.
    shop.crm.execute("UPDATE customers SET status = status").await;
    assert_eq!(
        shop.sign_and_commit(&action).await.assert_status("succeeded")["result"]["count"],
        2500
    );
    assert_eq!(shop.crm.count("customers WHERE status = 'idle'").await, 2500);
}

async fn cascades_and_triggers_are_counted_and_need_their_tables(db: Db) {
    let shop = shop(db, "", "").await;
    let (delete, update) = (
        "DELETE FROM customers WHERE id = 1",
        "UPDATE customers SET plan = 'pro' WHERE id IN (3, 4)",
    );
    let clerk = shop.gate.agent("clerk", "clerk").await;
    for sql in [delete, update] {
        clerk
            .propose("crm_execute", json!({ "sql": sql }))
            .await
            .assert_status("denied")
            .assert_reason("forbidden_table");
    }
    clerk
        .propose("crm_execute", json!({ "sql": "DELETE FROM customers WHERE id = 9" }))
        .await
        .assert_status("needs_approval");

    let card = shop.admin.card(&shop.propose(delete).await).await;
    card.assert_contains("Delete 1 row from customers, and change 2 other rows")
        .assert_contains("by a cascade or a trigger")
        .assert_contains("'second'");
    let done = shop.sign_and_commit(&shop.propose(update).await).await.assert_status("succeeded");
    assert_eq!((&done["result"]["count"], shop.crm.count("audit").await), (&json!(4), 2));
}

async fn upserts_and_several_statements_count_each_row_once(db: Db) {
    let shop = shop(db, "", "").await;
    let sql = "INSERT INTO customers (id, name) VALUES (7, 'seven'), (4000, 'new'), (4001, 'brief')
               ON CONFLICT (id) DO UPDATE SET name = excluded.name;
               UPDATE customers SET status = 'idle' WHERE id IN (7, 4000);
               DELETE FROM customers WHERE id IN (8, 4001);";
    let done = shop.sign_and_commit(&shop.propose(sql).await).await.assert_status("succeeded");
    let change = |verb| json!({ "table": "customers", "verb": verb, "count": 1 });
    assert_eq!(done["result"]["changes"], json!(["delete", "update", "insert"].map(change)));
}

async fn a_change_of_schema_says_what_is_lost_and_always_asks(db: Db) {
    let shop = shop(db, SMALL_RUNS, "").await;
    let drop = shop.propose("DROP TABLE notes").await.assert_status("needs_approval");
    shop.admin.card(&drop).await.assert_contains("notes is dropped, with 3 rows");
    shop.crm.execute("UPDATE notes SET note = 'edited' WHERE customer = 2").await;
    shop.sign_and_commit(&drop).await.assert_refused("stale", "target_changed");
    shop.sign_and_commit(&shop.propose("DROP TABLE notes").await).await.assert_status("succeeded");

    let column = shop.propose("ALTER TABLE customers DROP COLUMN seen").await;
    shop.admin.card(&column).await.assert_contains("3,000 rows");
    shop.sign_and_commit(&column).await.assert_status("succeeded");
    let copy = shop.propose("CREATE TABLE copy AS SELECT id FROM customers WHERE id <= 4").await;
    assert_eq!(shop.sign_and_commit(&copy).await.assert_status("succeeded")["result"]["count"], 4);
}

async fn a_commit_that_would_differ_is_rolled_back(db: Db) {
    let shop = shop(db, "", "").await;
    for meanwhile in [
        "INSERT INTO customers (id) VALUES (0)",
        "DELETE FROM customers WHERE id = 20",
        "UPDATE customers SET name = 'renamed' WHERE id = 19",
        "ALTER TABLE customers ADD COLUMN tier text",
    ] {
        let action = shop.propose("UPDATE customers SET status = 'idle' WHERE id <= 20").await;
        shop.crm.execute(meanwhile).await;
        shop.sign_and_commit(&action).await.assert_refused("stale", "target_changed");
        assert_eq!(shop.crm.count("customers WHERE status = 'idle'").await, 0, "{meanwhile}");
    }
    let action = shop.propose("UPDATE customers SET status = 'idle' WHERE id <= 20").await;
    shop.crm.execute("UPDATE customers SET name = 'elsewhere' WHERE id = 21").await;
    shop.sign_and_commit(&action).await.assert_status("succeeded");
}

async fn clock_and_generated_values_do_not_make_a_commit_stale(db: Db) {
    let shop = shop(db, "", "").await;
    let sql = "UPDATE customers SET seen = CURRENT_TIMESTAMP, plan = 'pro' WHERE id = 3;
               INSERT INTO notes (customer, note) VALUES (3, 'upgraded')";
    let action = shop.propose(sql).await;
    shop.admin.card(&action).await.assert_contains("computed at commit by CURRENT_TIMESTAMP");
    shop.crm.execute("INSERT INTO notes (customer, note) VALUES (9, 'takes the id')").await;
    // SQLite's clock counts whole seconds.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(
        shop.sign_and_commit(&action).await.assert_status("succeeded")["result"]["count"],
        3
    );
}

async fn a_failing_second_statement_changes_nothing(db: Db) {
    let shop = shop(db, "", "").await;
    let sql = "UPDATE customers SET status = 'idle' WHERE id = 1; INSERT INTO customers (id, name) VALUES (4000, 'taken')";
    let action = shop.propose(sql).await;
    shop.crm.execute("UPDATE customers SET name = 'taken' WHERE id = 50").await;
    let failed = shop.sign_and_commit(&action).await.assert_status("failed");
    assert!(
        failed["message"].as_str().unwrap().to_lowercase().contains("unique"),
        "{}",
        failed.text
    );
    shop.admin.card(&action).await.assert_contains("constraint");
    assert_eq!(shop.crm.count("customers WHERE status = 'idle'").await, 0);

    shop.crm.execute("UPDATE customers SET name = 'c50' WHERE id = 50").await;
    assert_eq!(shop.agent.commit(&action).await["status"], "failed");
    assert_ne!(shop.propose(sql).await.assert_status("needs_approval").id(), action.id());
}

async fn a_repointed_connector_makes_an_approval_stale(db: Db) {
    let table = "CREATE TABLE t (a integer); INSERT INTO t VALUES (1)";
    let (mut staging, production) =
        (SqlFixture::new(db, table, POLICY, "").await, TargetDatabase::new(db, table).await);
    let action = staging.propose("DELETE FROM t").await;
    staging.admin.approve(&action).await.assert_ok();
    let file = staging.gate.folder.path().join("countersign.toml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(&staging.crm.url, &production.url))
        .unwrap();
    staging.gate.restart().await;
    assert_eq!(staging.agent.commit(&action).await["status"], "stale");
    assert_eq!((staging.crm.count("t").await, production.count("t").await), (1, 1));
}

async fn a_query_is_read_only_and_capped(db: Db) {
    let shop = shop(db, "", "max_rows = 2").await;
    let rows = shop
        .query("SELECT id, name, seen FROM customers ORDER BY id")
        .await
        .assert_status("succeeded");
    let expected = json!({
        "columns": ["id", "name", "seen"], "rows": [[1, "c1", null], [2, "c2", null]],
        "max_rows": 2, "truncated": true,
    });
    assert_eq!(rows["result"], expected);
    assert_eq!(
        shop.query("SELECT id FROM notes WHERE customer = 1").await["result"]["truncated"],
        false
    );
    for sql in
        ["DELETE FROM notes", "SELECT 1; DELETE FROM notes", "SELECT nextval('notes_id_seq')"]
    {
        assert_ne!(shop.query(sql).await["status"], "succeeded", "{sql}");
    }
    if db == Db::Postgres {
        let view =
            "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM notes; SELECT 1';
                    CREATE VIEW harmless AS SELECT wipe()";
        shop.crm.execute(view).await;
        shop.query("SELECT * FROM harmless")
            .await
            .assert_status("failed")
            .assert_contains("read-only");
    }
    assert_eq!(shop.crm.count("notes").await, 3);
}

async fn small_changes_run_and_large_ones_ask(db: Db) {
    let shop = shop(db, SMALL_RUNS, "").await;
    shop.propose("UPDATE customers SET status = 'a' WHERE id <= 10")
        .await
        .assert_status("succeeded");
    shop.propose("UPDATE customers SET status = 'b' WHERE id <= 11")
        .await
        .assert_status("needs_approval");
    // Six rows, and a trigger writes six more.
    shop.propose("UPDATE customers SET plan = 'pro' WHERE id BETWEEN 21 AND 26")
        .await
        .assert_status("needs_approval");
    assert_eq!(shop.crm.count("customers WHERE status <> 'active'").await, 10);
}

async fn time_outs_and_limits_protect_the_database(db: Db) {
    let shop =
        shop(db, "", "lock_timeout = '50ms'\nstatement_timeout = '2s'\nmax_changes = 100").await;
    shop.propose("DELETE FROM customers")
        .await
        .assert_status("blocked")
        .assert_contains("more than 100 rows");
    let endless =
        "SELECT count(*) FROM customers a, customers b, customers c WHERE a.id + b.id + c.id > 0";
    shop.query(endless).await.assert_status("failed").assert_contains("statement time");

    let mut other = shop.crm.connection().await;
    other.execute("BEGIN; UPDATE customers SET status = 'mine' WHERE id = 30").await.unwrap();
    shop.propose("DELETE FROM customers WHERE id = 30")
        .await
        .assert_status("blocked")
        .assert_contains("lock time");
    for sql in [
        "DELETE FROM notes; COMMIT",
        "ATTACH 'x' AS x",
        "UPDATE notes SET note = pg_read_file('x')",
    ] {
        assert!(
            matches!(shop.propose(sql).await["status"].as_str(), Some("denied" | "blocked")),
            "{sql}"
        );
    }
    other.execute("ROLLBACK").await.unwrap();
    assert_eq!(shop.crm.count("notes").await, 3);
}

async fn two_runs_cannot_hold_the_same_row(db: Db) {
    let shop = shop(db, SMALL_RUNS, "").await;
    let other = shop.gate.agent("other", "coder").await;
    let write = async |id: u32| {
        let sql = format!("UPDATE customers SET status = 'other' WHERE id = {id}");
        other.propose("crm_execute", json!({ "sql": sql })).await
    };
    let first = shop.propose("UPDATE customers SET status = 'idle' WHERE id <= 20").await;
    write(20).await.assert_status("blocked").assert_reason("held");
    write(21).await.assert_status("succeeded");
    shop.admin.reject(&first, "no").await.assert_ok();
    write(20).await.assert_status("succeeded");

    shop.propose("DELETE FROM customers WHERE id BETWEEN 30 AND 50")
        .await
        .assert_status("needs_approval");
    write(40).await.assert_status("blocked").assert_reason("held");
    shop.gate.advance(MINUTE * 60 * 24 * 8);
    write(40).await.assert_status("succeeded");
}

async fn an_undo_is_an_action_and_is_refused_once_a_row_has_changed(db: Db) {
    let shop = shop(db, SMALL_RUNS, "").await;
    let delete =
        shop.propose("DELETE FROM customers WHERE id <= 2").await.assert_status("succeeded");
    let undo = shop.agent.undo(&delete).await.assert_status("needs_approval");
    shop.admin
        .card(&undo)
        .await
        .assert_contains("2 rows inserted into customers")
        .assert_contains("'second'");
    shop.sign_and_commit(&undo).await.assert_status("succeeded");
    assert_eq!(
        shop.crm.query_column("SELECT note FROM notes ORDER BY id").await,
        ["first", "second", "third"]
    );

    let update = shop
        .propose("UPDATE customers SET plan = 'pro' WHERE id = 5")
        .await
        .assert_status("succeeded");
    let undo = shop.agent.undo(&update).await;
    shop.admin.card(&undo).await.assert_contains("stays there");
    shop.crm.execute("UPDATE customers SET plan = 'team' WHERE id = 5").await;
    shop.sign_and_commit(&undo).await.assert_refused("stale", "target_changed");
    shop.agent.undo(&update).await.assert_contains("a row has changed since");
    assert_eq!(shop.crm.query_column("SELECT plan FROM customers WHERE id = 5").await, ["team"]);
}

async fn a_commit_whose_outcome_was_not_logged_is_settled_from_the_database(db: Db) {
    let mut shop = shop(db, "", "").await;
    let action = shop.propose("DELETE FROM notes").await;
    shop.gate.break_log("new.kind = 'action.succeeded'").await;
    let process = shop.gate.restart_as_process().await;
    shop.sign_and_commit(&action).await.assert_status("running");
    drop(process);
    shop.gate.repair_log().await;
    shop.gate.restart().await;
    crate::harness::wait_until(async || {
        shop.agent.get_action(&action).await["status"] == "succeeded"
    })
    .await;
    assert!(shop.gate.logged_steps().await.contains(&"unknown".to_owned()));
    assert_eq!(shop.crm.count("notes").await, 0);
}
