//! The parts of a page that run in the browser.

mod choices;
mod decision;
mod grant;
mod passkey_button;
mod queue;

#[cfg(feature = "ssr")]
pub use self::{
    decision::{Decision, TimeLeft},
    grant::RevokeGrant,
    passkey_button::PasskeyButton,
    queue::{NothingOpen, QueueCount, QueueList},
};
