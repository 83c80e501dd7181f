//! From a proposal to its outcome.
//!
//! `propose` judges a call (`examine`), joins it to an earlier one (`retry`), has it checked (`validate`) and binds it (`seal`).
//! `approve`, `decide` and `edit` take people's answers, and `contest` an agent's. `commit` gets a permit (`recheck`) and spends it (`execute`).
//! Afterwards come `settle` and `undo`.

mod approve;
mod commit;
mod contest;
mod decide;
mod edit;
mod examine;
mod execute;
mod follow;
mod go_ahead;
mod grants;
mod masks;
mod propose;
mod recheck;
mod refusal;
mod repeat;
mod request;
mod retry;
mod root;
mod seal;
mod settle;
mod step;
mod undo;
mod validate;

pub(crate) use self::approve::{Approval, stands_alone};
pub(crate) use self::decide::barred;
pub(crate) use self::edit::uneditable;
pub(crate) use self::masks::may_reveal;
pub(crate) use self::recheck::{Halt, Permit};
pub use self::request::{Commit, Contest, Label, Propose, Report, Reported, Reverse, Surveyed};
pub(crate) use self::root::Roots;
