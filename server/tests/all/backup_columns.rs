//! Backups of tables whose columns are not as the migrations left them.

use crate::harness::{Db, TestGate};

on_both_databases!(
    a_backup_matches_columns_by_name,
    a_column_that_cannot_be_copied_stops_a_backup_and_a_restore
);

async fn a_backup_matches_columns_by_name(db: Db) {
    let mut gate = TestGate::start(db).await;
    gate.shut_down().await;
    let policy = gate.run("policy export").assert_ok().stdout;
    // Move `source` to the end of its table, as a migration for only one database might.
    for statement in [
        "ALTER TABLE policies ADD COLUMN moved TEXT",
        "UPDATE policies SET moved = source",
        "ALTER TABLE policies DROP COLUMN source",
        "ALTER TABLE policies RENAME COLUMN moved TO source",
    ] {
        gate.execute(statement).await;
    }
    gate.run("backup reordered").assert_ok();

    let mut other = TestGate::start(Db::Sqlite).await;
    other.shut_down().await;
    other.execute("DELETE FROM log").await;
    other.run(&format!("restore {}", gate.folder.path().join("reordered").display())).assert_ok();
    assert_eq!(other.query_column("SELECT source FROM policies").await[0].trim(), policy.trim());

    gate.run("restore reordered").assert_ok();
    assert_eq!(gate.run("policy export").assert_ok().stdout, policy);
}

async fn a_column_that_cannot_be_copied_stops_a_backup_and_a_restore(db: Db) {
    let mut gate = TestGate::start(db).await;
    gate.shut_down().await;
    gate.run("backup earlier").assert_ok();
    gate.run("agents add later --role coder").assert_ok();
    for (column_type, cause) in [("DOUBLE PRECISION", "its type"), ("TEXT", "both have it")] {
        gate.execute(&format!("ALTER TABLE edits ADD COLUMN extra {column_type}")).await;
        for command in ["backup refused", "restore earlier"] {
            gate.run(command).assert_fails_with(&["`edits.extra`", cause]);
        }
        gate.execute("ALTER TABLE edits DROP COLUMN extra").await;
    }
    assert!(!gate.folder.path().join("refused").exists());
    assert_eq!(gate.query_column("SELECT name FROM agents").await, ["later"]);
}
