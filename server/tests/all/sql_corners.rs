//! Edge cases in which the preview, the commit or the undo of SQL could mislead.

use crate::harness::{Db, SqlFixture};

on_both_databases!(
    an_ordinary_value_beside_a_generated_one_is_still_compared,
    a_rename_cannot_hide_a_loss,
    an_undo_changes_no_row_that_the_action_did_not,
    an_undo_finds_an_order_that_its_keys_allow,
    a_card_promises_no_undo_that_a_constraint_forbids,
    a_broken_deferred_key_stops_the_preview,
);

const POLICY: &str = "roles.coder = { tools = ['crm_*'], write = ['table:*'] }
    routes = [{ name = 'small', tools = ['crm_execute'], when = 'count == 0', control = 'allow' }]";

async fn start(db: Db, more: &str) -> SqlFixture {
    let id = if db == Db::Sqlite { "INTEGER" } else { "serial" };
    let schema = format!(
        "CREATE TABLE t (id {id} PRIMARY KEY, v text, at timestamp);
         CREATE TABLE c (id integer PRIMARY KEY, t integer REFERENCES t ON DELETE CASCADE);
         CREATE TABLE p (id integer, v text, at timestamp);
         INSERT INTO t (v) VALUES ('a'), ('b'); INSERT INTO p VALUES (1, 'good', '2027-02-01'); {more}"
    );
    SqlFixture::new(db, &schema, POLICY, "").await
}

async fn an_ordinary_value_beside_a_generated_one_is_still_compared(db: Db) {
    let shop = start(db, "").await;
    for sql in [
        "INSERT INTO t (v) VALUES ('note'); INSERT INTO c SELECT 1, p.id FROM p",
        "UPDATE t SET at = CURRENT_DATE WHERE id = 1; UPDATE t SET at = (SELECT at FROM p) WHERE id = 2",
        "UPDATE t SET v = CASE WHEN CURRENT_DATE > '2020-01-01' THEN p.v END FROM p",
    ] {
        shop.crm.execute("UPDATE p SET id = 1, v = 'good', at = '2027-02-01'").await;
        let action = shop.propose(sql).await;
        shop.crm.execute("UPDATE p SET id = 2, v = 'other', at = '2099-01-01'").await;
        shop.sign_and_commit(&action).await.assert_refused("stale", "target_changed");
    }

    let child = |of| {
        format!(
            "INSERT INTO t (v) VALUES ('new'); INSERT INTO c SELECT 1, id FROM t WHERE v = '{of}'"
        )
    };
    let action = shop.propose(&child("a")).await;
    shop.crm.execute("UPDATE t SET v = CASE id WHEN 2 THEN 'a' END").await;
    shop.sign_and_commit(&action).await.assert_refused("stale", "target_changed");
    let action = shop.propose(&child("new")).await;
    shop.crm.execute("INSERT INTO t (v) VALUES ('takes the id')").await;
    shop.sign_and_commit(&action).await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_masks_only_what_is_generated_and_sees_inheritance() {
    let shop = start(
        Db::Postgres,
        "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := gen_random_uuid(); RETURN NEW; END';
         CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp();
         CREATE TABLE heir () INHERITS (p)",
    )
    .await;
    let action = shop.propose("UPDATE t SET v = (SELECT v FROM p)").await;
    shop.crm.execute("UPDATE p SET v = 'other'").await;
    shop.sign_and_commit(&action).await.assert_refused("stale", "target_changed");
    for (id, new) in [(1, "SELECT 1, id FROM n"), (2, "VALUES (2, (SELECT id FROM n))")] {
        let sql = format!(
            "WITH n AS (INSERT INTO t (at) VALUES (now()) RETURNING id) INSERT INTO c {new}"
        );
        shop.sign_and_commit(&shop.propose(&sql).await).await.assert_status("succeeded");
        assert_eq!(shop.crm.count("c").await, id);
    }

    let delete = shop.propose("DELETE FROM t WHERE id = 1").await;
    shop.sign_and_commit(&delete).await.assert_status("succeeded");
    shop.sign_and_commit(&shop.agent.undo(&delete).await).await.assert_status("succeeded");
    shop.propose("TRUNCATE p").await.assert_status("blocked").assert_contains("inherit");
    shop.query("SELECT mystery(1)").await.assert_status("denied").assert_contains("mystery");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_cannot_be_counted_are_not_counted_as_zero() {
    let shop = start(
        Db::Sqlite,
        "CREATE VIRTUAL TABLE words USING fts5(w); INSERT INTO words VALUES ('a')",
    )
    .await;
    let action = shop.propose("DELETE FROM words").await.assert_status("needs_approval");
    shop.admin.card(&action).await.assert_contains("cannot be counted");
    shop.sign_and_commit(&action).await.assert_status("succeeded");
}

async fn a_rename_cannot_hide_a_loss(db: Db) {
    let shop = start(db, "").await;
    for rest in [
        "DROP TABLE old",
        "DROP TABLE IF EXISTS OLD",
        "ALTER TABLE old DROP COLUMN v",
        "DELETE FROM old",
    ] {
        shop.propose(&format!("ALTER TABLE p RENAME TO old; {rest}"))
            .await
            .assert_status("denied")
            .assert_contains("two calls");
    }
    let swap = shop.propose("DROP TABLE c; ALTER TABLE p RENAME TO c").await;
    shop.sign_and_commit(&swap).await.assert_status("succeeded");
}

async fn an_undo_changes_no_row_that_the_action_did_not(db: Db) {
    let shop = start(db, "").await;
    let insert = shop.propose("INSERT INTO t (id) VALUES (9)").await;
    shop.sign_and_commit(&insert).await.assert_status("succeeded");
    shop.crm.execute("INSERT INTO c VALUES (1, 9)").await;
    shop.agent
        .undo(&insert)
        .await
        .assert_status("blocked")
        .assert_contains("that the action did not");
    shop.crm.execute("DELETE FROM c; ALTER TABLE t ADD COLUMN later text").await;
    shop.agent.undo(&insert).await.assert_status("blocked").assert_contains("columns");
}

async fn an_undo_finds_an_order_that_its_keys_allow(db: Db) {
    let shop = start(db, "INSERT INTO c VALUES (7, 1)").await;
    for sql in [
        "INSERT INTO t (id) VALUES (9); UPDATE c SET t = 9",
        "UPDATE c SET t = 2; DELETE FROM t WHERE id = 1",
    ] {
        let action = shop.propose(sql).await;
        shop.sign_and_commit(&action).await.assert_status("succeeded");
        shop.sign_and_commit(&shop.agent.undo(&action).await).await.assert_status("succeeded");
        assert_eq!(
            (shop.crm.count("c WHERE t = 1").await, shop.crm.count("t").await),
            (1, 2),
            "{sql}"
        );
    }
}

async fn a_card_promises_no_undo_that_a_constraint_forbids(db: Db) {
    let shop = start(db, "CREATE UNIQUE INDEX one_each ON t (v)").await;
    let swap = "UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET v = 'a' WHERE id = 2; UPDATE t SET v = 'b' WHERE id = 1";
    let action = shop.propose(swap).await;
    let card = shop.admin.card(&action).await;
    card.assert_contains("the gate cannot undo this")
        .assert_contains("tried to undo this, and could not");
    assert_eq!(shop.crm.query_column("SELECT v FROM t ORDER BY id").await, ["a", "b"]);
    shop.sign_and_commit(&action).await.assert_status("succeeded");
    assert_eq!(shop.crm.query_column("SELECT v FROM t ORDER BY id").await, ["b", "a"]);
    shop.admin
        .card(&shop.propose("UPDATE t SET v = v || v").await)
        .await
        .assert_contains("saves the old contents");
}

async fn a_broken_deferred_key_stops_the_preview(db: Db) {
    let shop =
        start(db, "CREATE TABLE d (t integer REFERENCES t DEFERRABLE INITIALLY DEFERRED)").await;
    let broken = shop.propose("INSERT INTO d VALUES (9)").await.assert_status("blocked");
    assert!(broken.text.to_lowercase().contains("foreign key"), "{}", broken.text);
    let valid = shop.propose("INSERT INTO d VALUES (9); INSERT INTO t (id) VALUES (9)").await;
    assert_eq!(shop.crm.count("d").await, 0);
    shop.sign_and_commit(&valid).await.assert_status("succeeded");
    assert_eq!(shop.crm.count("d").await, 1);
}
