//! The parts of a page that run in the browser.

mod attempt;
mod choices;
mod decision;
mod draft;
mod grant;
mod passkey_button;
mod queue;
mod refresh;
mod reveal;

#[cfg(feature = "ssr")]
pub use self::{
    decision::{Decision, TimeLeft, outcome},
    draft::{Findings, Replaying},
    grant::RevokeGrant,
    passkey_button::PasskeyButton,
    queue::{NothingOpen, QueueCount, QueueList},
    refresh::Refresh,
    reveal::Reveal,
};
