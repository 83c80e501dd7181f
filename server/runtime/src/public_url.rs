//! The address at which people reach the gate.

use countersign_types::ActionId;
use url::Url;

/// The `public_url` of the configuration. This is an origin, with `/` as its path.
#[derive(Clone, Debug)]
pub struct PublicUrl(Url);

impl PublicUrl {
    pub fn new(url: Url) -> Self {
        Self(url)
    }

    /// Returns the URL of a page of the web app. `path` has no leading slash.
    pub fn page(&self, path: &str) -> String {
        format!("{}{path}", self.0)
    }

    /// Returns the URL of an action's card.
    pub fn card(&self, id: ActionId) -> String {
        format!("{}actions/{id}", self.0)
    }

    /// Returns the domain name. Passkeys are tied to it.
    pub fn host(&self) -> &str {
        self.0.domain().unwrap_or_default()
    }

    /// Returns the origin, as a browser spells it in a passkey's answer.
    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }
}
