//! From a proposal to its outcome.
//!
//! `propose` judges a call (`examine`), seals it, and joins it to an earlier one (`retry`).
//! `decide` takes people's answers. `commit` gets a permit (`recheck`) and spends it (`execute`).

mod commit;
mod decide;
mod examine;
mod execute;
mod follow;
mod propose;
mod recheck;
mod request;
mod retry;
mod root;
mod step;

pub(crate) use self::decide::barred;
pub(crate) use self::recheck::Permit;
pub use self::request::{Commit, Propose, Report, Reported};
pub(crate) use self::root::Roots;
