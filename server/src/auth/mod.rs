//! Who is at the browser. There are no passwords: only a passkey starts a session.

mod device;
mod session_store;

use axum::extract::FromRequestParts;
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use countersign_gate::{Ceremony, Gate};
use countersign_store::{SignedIn, Store};
use countersign_types::Digest;
use countersign_types::view::Person;
use tower_sessions::cookie::SameSite;
use tower_sessions::{Expiry, Session, SessionManagerLayer};
use url::Url;

use self::session_store::Sessions;
use crate::console::Site;
use crate::http::Problem;

const SIGNED_IN: &str = "signed_in";
const CEREMONY: &str = "ceremony";
const SESSION_LASTS: time::Duration = time::Duration::hours(12);
const PROMPT_LASTS: time::Duration = time::Duration::minutes(10);

pub fn layer(gate: Gate, store: Store, public_url: &Url) -> SessionManagerLayer<Sessions> {
    // Safari drops a Secure cookie on http://localhost. Cookies ignore ports, so the name has it.
    let is_https = public_url.scheme() == "https";
    let prefix = if is_https { "__Host-" } else { "" };
    let port = public_url.port().map(|port| format!("-{port}")).unwrap_or_default();
    SessionManagerLayer::new(Sessions { gate, store })
        .with_name(format!("{prefix}countersign{port}"))
        .with_secure(is_https)
        // Strict would sign people out whenever they follow a link from a chat.
        .with_same_site(SameSite::Lax)
        .with_expiry(Expiry::OnInactivity(SESSION_LASTS))
}

/// The session of one request, and the person whom it belongs to as the database has them now.
#[derive(Clone)]
pub struct Visit {
    session: Session,
    pub viewer: Option<Person>,
    /// What the browser says that it is.
    pub device: String,
}

impl FromRequestParts<Site> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Problem> {
        let session = Session::from_request_parts(parts, site)
            .await
            .map_err(|(_, why)| Problem::failure(why))?;
        let agent = parts.headers.get(USER_AGENT).and_then(|it| it.to_str().ok());
        let mut visit =
            Self { session, viewer: None, device: device::name(agent.unwrap_or_default()) };
        visit.identify(&site.gate).await?;
        Ok(visit)
    }
}

impl Visit {
    async fn identify(&mut self, gate: &Gate) -> Result<(), Problem> {
        self.viewer = match self.session.get(SIGNED_IN).await.map_err(Problem::failure)? {
            Some(SignedIn { passkey, .. }) => gate.holder_of_passkey(passkey).await?,
            None => None,
        };
        Ok(())
    }

    /// Reads the session and the person again, for a request that lasts.
    pub async fn refresh(&mut self, gate: &Gate) -> Result<(), Problem> {
        self.session.load().await.map_err(Problem::failure)?;
        self.identify(gate).await
    }

    pub async fn sign_in(&self, gate: &Gate, passkey: Digest) -> Result<(), Problem> {
        self.session.cycle_id().await.map_err(Problem::failure)?;
        let signed_in = SignedIn { passkey, device: self.device.clone(), at: gate.now() };
        self.session.insert(SIGNED_IN, signed_in).await.map_err(Problem::failure)
    }

    pub async fn sign_out(&self) -> Result<(), Problem> {
        self.session.flush().await.map_err(Problem::failure)
    }

    pub async fn remember(&self, ceremony: Ceremony) -> Result<(), Problem> {
        self.session.insert(CEREMONY, ceremony).await.map_err(Problem::failure)
    }

    /// A ceremony is gone once it has been taken, whatever comes of it.
    pub async fn take_ceremony(&self) -> Result<Option<Ceremony>, Problem> {
        let ceremony = self.session.remove(CEREMONY).await.map_err(Problem::failure)?;
        if ceremony.is_some() {
            self.session.save().await.map_err(Problem::failure)?;
        }
        Ok(ceremony)
    }
}
