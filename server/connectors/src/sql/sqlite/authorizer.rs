//! Uses SQLite's authorizer callback to learn which tables a statement may write, and to refuse
//! unsafe statements.
//!
//! SQLite calls the authorizer while it compiles a statement, so triggers and cascades are
//! included.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

/// The authorizer of one connection.
pub(super) struct Authorizer(Arc<Mutex<AuthorizerState>>);

#[derive(Default)]
struct AuthorizerState {
    /// Whether the current statement is the call's, and not the gate's own.
    is_enabled: bool,
    written: BTreeSet<String>,
}

impl Authorizer {
    /// Installs the authorizer. The gate's own tables and triggers have names that start with
    /// `prefix`.
    pub fn new(db: &mut Connection, prefix: String) -> rusqlite::Result<Self> {
        let guard = Self(Arc::default());
        let state = Arc::clone(&guard.0);
        db.authorizer(Some(move |context: AuthContext<'_>| {
            use AuthAction::*;
            let mut state = state.lock();
            match context.action {
                _ if !state.is_enabled
                    || context.accessor.is_some_and(|name| name.starts_with(&prefix)) => {}
                Insert { table_name } | Update { table_name, .. } | Delete { table_name } => {
                    if table_name.starts_with(&prefix) {
                        return Authorization::Deny;
                    } else if !table_name.starts_with("sqlite_") || table_name == "sqlite_sequence"
                    {
                        state.written.insert(table_name.to_owned());
                    }
                }
                // The gate's parser has refused these already. Refuse them here too, in case SQLite
                // parses the text differently.
                Attach { .. }
                | Transaction { .. }
                | Savepoint { .. }
                | CreateTrigger { .. }
                | CreateTempTable { .. }
                | CreateTempTrigger { .. }
                | CreateTempView { .. } => return Authorization::Deny,
                Pragma { pragma_name, .. }
                    if !matches!(pragma_name, "quick_check" | "data_version" | "page_size") =>
                {
                    return Authorization::Deny;
                }
                _ => {}
            }
            Authorization::Allow
        }))?;
        Ok(guard)
    }

    /// Runs `step` with the authorizer enabled.
    pub fn while_enabled<T>(&self, step: impl FnOnce() -> T) -> T {
        self.0.lock().is_enabled = true;
        let done = step();
        self.0.lock().is_enabled = false;
        done
    }

    /// Returns the tables that the statements compiled since the last call may write.
    pub fn take_written(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock().written)
    }
}
