//! Tests of the gate from outside, with real HTTP, databases, files and signatures.

#![cfg(test)]

/// Turns each named `async fn(Db)` into two tests, one on each database.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test($crate::harness::Db::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                super::$test($crate::harness::Db::Postgres).await;
            }
        }
    )+};
}

mod access;
mod api;
mod audit;
mod backup_columns;
mod check;
mod commands;
mod connector_conformance;
mod deciding;
mod denies;
mod editing;
mod erasure;
mod exec;
mod faults;
mod files;
mod freeze;
mod from_mcp;
mod git;
mod governing;
mod grants;
mod harness;
mod hook_install;
mod hooks;
mod http;
mod managed_hooks;
mod mcp;
mod memory;
mod model;
mod notify;
mod operating;
mod outages;
mod pages;
mod people;
mod pins;
mod promises;
mod proof;
mod prose;
mod refusals;
mod releases;
mod repeats;
mod retries;
mod runs;
mod scenarios;
mod secrets;
mod selftest;
mod soak;
mod sql;
mod sql_corners;
mod sql_fresh;
mod sql_go_ahead;
mod sql_property;
mod sql_sessions;
mod store;
mod stored_secrets;
mod team;
mod tls;
mod undo;
mod validators;
