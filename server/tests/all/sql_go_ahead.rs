//! A preview does not harm the PostgreSQL database that it measures.

use serde_json::json;
use sqlx::{Executor, Row};

use crate::harness::mcp::McpVersion;
use crate::harness::{Db, Reply, SqlFixture, wait_until};

const POLICY: &str = "roles.coder = { tools = ['crm_*'], write = ['table:*'] }\n";
const ALLOWS_ALL: &str = "routes = [{ name = 'all', tools = ['crm_execute'], control = 'allow' }]";
/// A rollback does not reset a sequence, so `runs` counts how often a statement has run.
const TABLES: &str = "
    CREATE SEQUENCE runs;
    CREATE TABLE parents (id integer PRIMARY KEY);
    CREATE TABLE big (id integer, parent integer REFERENCES parents ON DELETE CASCADE);
    CREATE TABLE small (n integer, id smallserial);
    INSERT INTO parents VALUES (1);
    CREATE FUNCTION counts() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('runs'); RETURN NULL; END $$;
    CREATE TRIGGER counts BEFORE INSERT OR UPDATE OR DELETE ON big EXECUTE FUNCTION counts();";

async fn start(more: &str, routes: &str, settings: &str) -> SqlFixture {
    SqlFixture::new(Db::Postgres, &[TABLES, more].concat(), &[POLICY, routes].concat(), settings)
        .await
}

async fn last_value(shop: &SqlFixture, sequence: &str) -> String {
    let select = format!("SELECT CAST(coalesce(pg_sequence_last_value('{sequence}'), 0) AS text)");
    shop.crm.query_column(&select).await.remove(0)
}

async fn assert_needs_go_ahead(shop: &SqlFixture, sql: &str) -> Reply {
    shop.propose(sql).await.assert_status("needs_approval").assert_contains("for a go-ahead")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_preview_waits_for_a_go_ahead_which_commits_nothing() {
    let shop = start("", ALLOWS_ALL, "").await;
    shop.propose("DELETE FROM parents WHERE id IN (SELECT parent FROM big)")
        .await
        .assert_status("succeeded");
    shop.crm.execute("ALTER SEQUENCE runs RESTART").await;
    let insert = "INSERT INTO big SELECT n, 1 FROM generate_series(1, 100001) AS n";
    let send =
        async || shop.agent.propose_with_key("k", "crm_execute", json!({ "sql": insert })).await;
    let request = send().await.assert_status("needs_approval").assert_contains("for a go-ahead");
    let card = shop.admin.card(&request).await;
    card.assert_contains("Allow a preview that reaches about 100,001 rows")
        .assert_contains("You are not approving the change");
    shop.agent.commit(&request).await.assert_refused("needs_approval", "not_approved");
    shop.admin.grant(&request, "run").await.assert_error(400, "not offered");
    shop.admin.approve(&request).await.assert_ok();
    assert_eq!(last_value(&shop, "runs").await, "0");

    // The route allows any change, and still the go-ahead leads only to a card.
    let measured = shop.agent.commit(&request).await.assert_status("needs_approval");
    assert_ne!(measured.id(), request.id());
    shop.admin.card(&measured).await.assert_contains("Insert 100,001 rows into big");
    let previewed = shop.agent.get_action(&request).await.assert_status("previewed");
    assert_eq!(previewed["revision"]["id"], measured.id());
    for again in [shop.agent.commit(&request).await, send().await, shop.propose(insert).await] {
        assert_eq!(again.assert_status("needs_approval").id(), measured.id());
    }
    assert_eq!((last_value(&shop, "runs").await.as_str(), shop.crm.count("big").await), ("1", 0));

    let sign = json!({ "approve": {
        "action": measured.id(), "envelope": measured["envelope_hash"], "scope": "once", "count": 100_001,
    } });
    shop.admin.sign(sign).await.assert_ok();
    shop.agent.commit(&measured).await.assert_status("succeeded");
    assert_eq!(shop.crm.count("big WHERE id > 100000").await, 1);

    for sql in [
        "UPDATE big SET id = -id",
        // This statement succeeded earlier, when it matched no row. It is not a retry now.
        "DELETE FROM parents WHERE id IN (SELECT parent FROM big)",
        "TRUNCATE big",
        // The planner expects a few dozen rows of this.
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n <= 100000) INSERT INTO big SELECT n FROM r",
        "WITH gone AS (DELETE FROM big RETURNING id) SELECT count(*) FROM gone",
        "CREATE TABLE k (id integer); DELETE FROM big WHERE NOT EXISTS (SELECT 1 FROM k)",
    ] {
        shop.crm.execute("ANALYZE").await;
        assert_needs_go_ahead(&shop, sql).await;
    }
    assert_eq!(last_value(&shop, "runs").await, "2");
    shop.propose("DELETE FROM big WHERE id <= 5").await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_go_ahead_and_its_measured_action_are_erased_together() {
    let shop = start("", ALLOWS_ALL, "").await;
    for erases_go_ahead in [true, false] {
        let insert = "INSERT INTO big SELECT n, 1 FROM generate_series(1, 100001) AS n";
        let go_ahead = assert_needs_go_ahead(&shop, insert).await;
        shop.admin.approve(&go_ahead).await.assert_ok();
        let measured = shop.agent.commit(&go_ahead).await.assert_status("needs_approval");
        shop.agent
            .post_to_action(&measured, "cancel", json!(null))
            .await
            .assert_status("cancelled");
        shop.gate.run("audit export").assert_prints(&["generate_series"]);
        shop.admin
            .page(&format!("/audit/{}", measured.id()))
            .await
            .assert_contains("Allow a preview");

        let named = if erases_go_ahead { &go_ahead } else { &measured };
        let erase = format!("audit erase {} --yes", named.id());
        shop.gate.run(&erase).assert_prints(&["Erased 2 actions"]);
        assert!(!shop.gate.run("audit export").assert_ok().stdout.contains("generate_series"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_in_use_is_not_locked_without_a_go_ahead() {
    let shop = start("", "", "").await;
    let mut reader = shop.crm.connection().await;
    reader.execute("BEGIN; SELECT FROM small").await.unwrap();
    for sql in ["DROP TABLE small", "CREATE INDEX ON small (n)"] {
        shop.admin.reject(&assert_needs_go_ahead(&shop, sql).await, "no").await.assert_ok();
    }
    shop.propose("ALTER TABLE parents ADD COLUMN idle text")
        .await
        .assert_status("needs_approval")
        .assert_contains("Waiting for approval");

    // Over MCP the one call goes on from the go-ahead to the change.
    let mcp = shop.gate.mcp("coder", McpVersion::Newer).await.with_hold();
    let call = mcp.call("crm_execute", json!({ "sql": "ALTER TABLE small ADD COLUMN note text" }));
    let person = async {
        for title in ["Allow a preview that locks small, which is in use", "Alter small"] {
            let waiting =
                async || shop.admin.queue().await.into_iter().find(|item| item["title"] == title);
            wait_until(async || waiting().await.is_some()).await;
            reader.execute("ROLLBACK").await.unwrap();
            assert_eq!(shop.crm.count("pg_attribute WHERE attname = 'note'").await, 0);
            shop.admin
                .approve_from_page(waiting().await.unwrap()["id"].as_str().unwrap())
                .await
                .assert_ok();
        }
    };
    let (result, ()) = tokio::join!(call, person);
    assert_ne!(result["isError"], true, "{result}");
    assert_eq!(shop.crm.count("pg_attribute WHERE attname = 'note'").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_gives_way_to_a_reader_of_a_table_that_looked_idle() {
    // The event trigger keeps the preview's lock for as long as the test holds another.
    let pause = "CREATE FUNCTION pause() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$;
        CREATE EVENT TRIGGER pause ON ddl_command_end EXECUTE FUNCTION pause()";
    let shop = start(pause, "", "lock_timeout = '5m'\nstatement_timeout = '5m'").await;
    let mut holder = shop.crm.connection().await;
    holder.execute("SELECT FROM pg_advisory_lock(1)").await.unwrap();
    let reader = async {
        let is_locked = "pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' \
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        wait_until(async || shop.crm.count(is_locked).await > 0).await;
        shop.crm.count("small").await
    };
    let (request, _) = tokio::join!(
        assert_needs_go_ahead(&shop, "ALTER TABLE small ADD COLUMN note text"),
        reader
    );
    shop.admin.card(&request).await.assert_contains("locks small, which is in use");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_is_sure_to_be_refused_draws_from_no_sequence() {
    let denies = "routes = [{ name = 'many', tools = ['crm_execute'], when = 'count > 5000', control = 'deny' }]";
    let shop = start("", denies, "max_changes = 30000").await;
    let insert =
        |rows: u32| format!("INSERT INTO small SELECT n FROM generate_series(1, {rows}) AS n");
    shop.propose(&insert(40_000))
        .await
        .assert_status("blocked")
        .assert_contains("more than 30,000 rows");
    shop.propose(&insert(20_000))
        .await
        .assert_status("blocked")
        .assert_contains("`small_id_seq` has 32,767 values left");
    shop.propose(&insert(6000)).await.assert_status("denied");
    let request = assert_needs_go_ahead(&shop, &insert(1000)).await;
    shop.admin.card(&request).await.assert_contains("uses up 1,000 values of small_id_seq");
    let own_ids = "INSERT INTO small SELECT n, n FROM generate_series(1, 1000) AS n";
    shop.propose(own_ids).await.assert_contains("Waiting for approval");
    assert_eq!(last_value(&shop, "small_id_seq").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_that_a_call_reaches_writes_through_dblink() {
    let functions = "CREATE EXTENSION dblink; CREATE TABLE outside (n integer);
        CREATE FUNCTION here() RETURNS text LANGUAGE sql RETURN format('host=%s dbname=%s user=%s',
            current_setting('unix_socket_directories'), current_database(), current_user);
        CREATE FUNCTION \"Sends\"() RETURNS text LANGUAGE plpgsql AS $$
            BEGIN RETURN dblink_exec(here(), 'INSERT INTO outside VALUES (1)'); END $$;
        CREATE FUNCTION helps() RETURNS text LANGUAGE sql RETURN \"Sends\"();
        CREATE FUNCTION fires() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM public.HELPS (); RETURN NEW; END $$;
        CREATE TABLE by_trigger (v text);
        CREATE TRIGGER fires BEFORE INSERT ON by_trigger FOR EACH ROW EXECUTE FUNCTION fires();
        CREATE TABLE by_default (v text, w text DEFAULT helps());
        CREATE TABLE by_check (v text CHECK (helps() <> v));
        CREATE DOMAIN checked AS text CHECK (helps() <> VALUE); CREATE TABLE by_domain (v checked);
        CREATE VIEW sending AS SELECT helps() AS v;
        CREATE VIEW \"Nested\" AS SELECT v FROM sending; CREATE VIEW harmless AS SELECT v FROM by_trigger;
        CREATE VIEW direct AS SELECT dblink_exec(here(), 'INSERT INTO outside VALUES (1)') AS v;
        CREATE TABLE plain (v text); CREATE TABLE by_chain (v text);
        CREATE FUNCTION copies() RETURNS void LANGUAGE sql AS $$ INSERT INTO by_trigger VALUES ('x') $$;
        CREATE FUNCTION chains() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM copies(); RETURN NEW; END $$;
        CREATE TRIGGER chains AFTER INSERT ON by_chain FOR EACH ROW EXECUTE FUNCTION chains()";
    let shop = start(functions, "", "").await;
    let inserts = ["by_trigger", "by_default", "by_check", "by_domain", "by_chain"]
        .map(|table| format!("INSERT INTO {table} (v) VALUES ('a')"));
    let calls =
        inserts.iter().map(String::as_str).chain(["INSERT INTO plain SELECT v FROM sending"]);
    for (sent, sql) in calls.enumerate() {
        shop.propose(sql).await.assert_status("blocked").assert_contains("a rollback cannot undo");
        assert_eq!(shop.crm.count("outside").await, sent, "{sql}");
        // The same statement, rolled back by hand, does leave a row.
        shop.crm.execute(&format!("BEGIN; {sql}; ROLLBACK")).await;
        assert_eq!(shop.crm.count("outside").await, sent + 1, "{sql}");
    }
    shop.propose("INSERT INTO plain SELECT v FROM by_trigger")
        .await
        .assert_status("needs_approval");

    for view in ["sending", "public.\"Nested\"", "DIRECT"] {
        let sql = format!("SELECT v FROM {view}");
        let sent = shop.crm.count("outside").await;
        shop.query(&sql).await.assert_status("failed").assert_contains("a rollback cannot undo");
        assert_eq!(shop.crm.count("outside").await, sent, "{sql}");
        // A read-only transaction alone does not stop the write.
        shop.crm.execute(&format!("BEGIN READ ONLY; {sql}; ROLLBACK")).await;
        assert_eq!(shop.crm.count("outside").await, sent + 1, "{sql}");
    }
    shop.query("SELECT v FROM harmless").await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_agents_blocked_previews_do_not_hold_up_another() {
    let shop = start("", "", "lock_timeout = '5m'\nstatement_timeout = '5m'").await;
    let mut holder = shop.crm.connection().await;
    holder.execute("BEGIN; SELECT FROM parents FOR UPDATE").await.unwrap();
    let stuck = (0..20)
        .map(|n| format!("UPDATE parents SET id = id WHERE id < {n} + 2"))
        .collect::<Vec<_>>();
    let stuck = futures_util::future::join_all(stuck.iter().map(|sql| shop.propose(sql)));
    let other = async {
        let waiting =
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        wait_until(async || shop.crm.count(waiting).await >= 3).await;
        let other = shop.gate.agent("other", "coder").await;
        let sql = json!({ "sql": "INSERT INTO small (n) VALUES (1)" });
        other.propose("crm_execute", sql).await.assert_status("needs_approval");
        let still_held =
            holder.fetch_one("SELECT count(*) FROM pg_locks WHERE NOT granted").await.unwrap();
        assert!(still_held.get::<i64, _>(0) >= 3);
        holder.execute("ROLLBACK").await.unwrap();
    };
    tokio::join!(stuck, other);
}
