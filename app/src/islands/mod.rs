//! The parts of a page that run in the browser.

mod decision;
mod passkey_button;
mod queue;

#[cfg(feature = "ssr")]
pub use self::{
    decision::{Decision, TimeLeft},
    passkey_button::PasskeyButton,
    queue::{NothingOpen, QueueCount, QueueList},
};
