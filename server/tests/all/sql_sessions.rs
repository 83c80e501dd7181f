//! An agent's SQL means on PostgreSQL what it would mean in `psql`.

use serde_json::json;

use crate::harness::{Db, SqlFixture};

const POLICY: &str = "roles.coder = { tools = ['crm_*'], write = ['table:*'] }";

async fn set(shop: &SqlFixture, setting: &str) {
    let name = shop.crm.query_column("SELECT CAST(current_database() AS text)").await.remove(0);
    shop.crm.execute(&format!("ALTER DATABASE {name} SET {setting}")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_databases_zone_and_formats_apply_and_an_undo_still_restores() {
    let schema = "CREATE TABLE t (at timestamptz, day date, label text, x float8, bytes bytea);
        INSERT INTO t VALUES ('2020-06-01 12:00+00', '2020-06-02', 'old', 0.1::float8 + 0.2, '\\x00ff')";
    let shop = SqlFixture::new(Db::Postgres, schema, POLICY, "").await;
    for setting in [
        "timezone = 'America/New_York'",
        "DateStyle = German",
        "extra_float_digits = -3",
        "bytea_output = escape",
    ] {
        set(&shop, setting).await;
    }
    // The harness's own connections are in UTC, with ISO dates.
    let rows =
        async || shop.crm.query_column("SELECT concat_ws('|', at, day, label, x) FROM t").await;
    let before = rows().await;

    let sql = "UPDATE t SET at = '2027-01-05 09:00', day = '03/04/2027', label = day::text, x = 1, bytes = 'a'";
    let action = shop.propose(sql).await;
    shop.admin.card(&action).await.assert_contains("'2027-01-05 09:00:00-05'");
    shop.sign_and_commit(&action).await.assert_status("succeeded");
    assert_eq!(rows().await, ["2027-01-05 14:00:00+00|2027-04-03|02.06.2020|1"]);
    let answer = shop.query("SELECT at FROM t WHERE at = '2027-01-05 09:00'").await;
    assert_eq!(answer["result"]["rows"], json!([["05.01.2027 09:00:00 EST"]]));

    let signed_for_new_york = shop.propose("INSERT INTO t (at) VALUES ('2027-01-05 09:00')").await;
    set(&shop, "timezone = 'Asia/Kathmandu'").await;
    shop.sign_and_commit(&signed_for_new_york).await.assert_refused("stale", "target_changed");
    shop.sign_and_commit(&shop.agent.undo(&action).await).await.assert_status("succeeded");
    assert_eq!(rows().await, before);
    assert_eq!(shop.crm.count("t WHERE bytes = '\\x00ff'").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_that_the_gate_cannot_honour_stops_the_call() {
    let shop = SqlFixture::new(Db::Postgres, "CREATE TABLE t (v text)", POLICY, "").await;
    set(&shop, "standard_conforming_strings = off").await;
    shop.propose("INSERT INTO t VALUES ('a\\nb')")
        .await
        .assert_status("blocked")
        .assert_contains("backslash");
    shop.propose("INSERT INTO t VALUES ('ab')").await.assert_status("needs_approval");
    set(&shop, "default_transaction_read_only = on").await;
    shop.propose("INSERT INTO t VALUES ('cd')")
        .await
        .assert_status("blocked")
        .assert_contains("read-only");
}
