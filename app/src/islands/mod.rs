//! The parts of a page that run in the browser.

mod approval_form;
mod decision;
mod grant;
mod passkey_button;
mod policy_editor;
mod queue;
mod refresh;
mod request;
mod reveal;

#[cfg(feature = "ssr")]
pub use self::{
    decision::{DecisionPanel, TimeLeft, outcome},
    grant::RevokeGrant,
    passkey_button::PasskeyButton,
    policy_editor::{PolicyFindings, ReplayCounter},
    queue::{EmptyCard, QueueCount, QueueList},
    refresh::AutoRefresh,
    reveal::RevealSecrets,
};
