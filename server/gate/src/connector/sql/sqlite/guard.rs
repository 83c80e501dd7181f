//! SQLite's own word on what a statement will do, as it compiles it with its triggers and cascades.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

pub(super) struct Guard(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// The statement in hand is the call's, and not the gate's.
    is_on: bool,
    written: BTreeSet<String>,
}

impl Guard {
    /// The gate's own tables and triggers have names that start with `own`.
    pub fn new(db: &mut Connection, own: String) -> rusqlite::Result<Self> {
        let guard = Self(Arc::default());
        let seen = Arc::clone(&guard.0);
        db.authorizer(Some(move |context: AuthContext<'_>| {
            use AuthAction::*;
            let mut seen = seen.lock();
            match context.action {
                _ if !seen.is_on || context.accessor.is_some_and(|name| name.starts_with(&own)) => {
                }
                Insert { table_name } | Update { table_name, .. } | Delete { table_name } => {
                    if table_name.starts_with(&own) {
                        return Authorization::Deny;
                    } else if !table_name.starts_with("sqlite_") || table_name == "sqlite_sequence"
                    {
                        seen.written.insert(table_name.to_owned());
                    }
                }
                // The text was found to have none of these. This holds even if SQLite reads it otherwise.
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

    pub fn around<T>(&self, step: impl FnOnce() -> T) -> T {
        self.0.lock().is_on = true;
        let done = step();
        self.0.lock().is_on = false;
        done
    }

    /// The tables that statements may write, since this was last asked.
    pub fn take_written(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock().written)
    }
}
