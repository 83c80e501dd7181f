//! The parts of a page that run in the browser.

mod attempt;
mod choices;
mod decision;
mod grant;
mod passkey_button;
mod queue;
mod reveal;

#[cfg(feature = "ssr")]
pub use self::{
    decision::{Decision, TimeLeft, outcome},
    grant::RevokeGrant,
    passkey_button::PasskeyButton,
    queue::{NothingOpen, QueueCount, QueueList},
    reveal::Reveal,
};
