//! Takes an action from its proposal to its outcome.
//!
//! 1. `propose` takes a `command` through four stages:
//!    - evaluate: the policy (`evaluate`) and the run's `grants` give a verdict, in a `draft`;
//!    - enforce: `retry` looks for an earlier identical call, and `validate` asks the validators;
//!    - record: `seal` completes the envelope, and `record` writes step 0;
//!    - execute: an allowed call goes to `execute` at once.
//! 2. People decide through `approve`, `reply` and `edit`. An agent can `contest` a validator.
//! 3. `commit` gets a permit from `recheck`, and passes it to `execute`.
//! 4. Afterwards, `settle` resolves an unknown outcome, and `undo` reverses an action.

mod abridge;
mod approve;
mod command;
mod commit;
mod contest;
mod draft;
mod edit;
mod evaluate;
mod execute;
mod go_ahead;
mod grants;
mod propose;
mod recheck;
mod record;
mod reply;
mod retry;
mod seal;
mod secrets;
mod settle;
mod step;
mod survey;
mod target_state;
mod undo;
mod validate;
mod wait_and_report;
mod working_dir;

pub(crate) use self::approve::{ApprovalChoice, PendingApproval, why_cannot_batch};
pub use self::command::ProposeCommand;
pub(crate) use self::edit::why_cannot_edit;
pub(crate) use self::recheck::{Permit, RecheckError};
pub(crate) use self::reply::why_cannot_decide;
pub(crate) use self::secrets::may_reveal;
pub(crate) use self::working_dir::RunRootCache;
