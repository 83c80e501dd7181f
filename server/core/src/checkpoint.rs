//! The signed head of a tenant's tree, as C2SP's `tlog-checkpoint` and `signed-note` have it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_types::{Digest, Tenant};
use signed_note::{Note, Signature, StandardVerifier, VerifierList};
use tlog_tiles::Hash;

use crate::manifest::GateKey;

const KEY_NAME: &str = "countersign";
const ORIGIN: &str = "countersign/";
const SELECTION: &str = "selection ";
const ED25519: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub tenant: Tenant,
    pub size: u64,
    pub root: Digest,
    /// The hash of the lines that it ends, where those are only some of the log.
    pub selection: Option<Digest>,
}

/// The public keys that checkpoints are held to.
pub struct Verifier(VerifierList);

fn typed(public: [u8; 32]) -> (u32, Vec<u8>) {
    let typed = [&[ED25519][..], &public].concat();
    (signed_note::key_id(KEY_NAME, &typed), typed)
}

/// What `Verifier::new` takes: the key, and those that it has replaced.
pub fn public_key(key: &GateKey) -> String {
    let written = |(id, typed)| format!("{KEY_NAME}+{id:08x}+{}", BASE64_STANDARD.encode(typed));
    Vec::from_iter(key.all_public().map(typed).map(written)).join(",")
}

impl Checkpoint {
    #[expect(clippy::expect_used, reason = "a tenant's name is one plain word")]
    pub fn sign(&self, key: &GateKey) -> String {
        let more = self.selection.map(|hash| format!("{SELECTION}{hash}\n")).unwrap_or_default();
        let origin = format!("{ORIGIN}{}", self.tenant);
        let body = tlog_tiles::Checkpoint::new(&origin, self.size, Hash(self.root.0), &more);
        let body = body.expect("the origin is one line").to_bytes();
        let note = Signature::new(
            KEY_NAME.to_owned(),
            typed(key.public_bytes()).0,
            key.signature(&body).to_vec(),
        )
        .and_then(|signature| Note::new(&body, &[signature]));
        String::from_utf8_lossy(&note.expect("the note is plain text").to_bytes()).into_owned()
    }
}

impl Verifier {
    pub fn new(key: &str) -> Result<Self, &'static str> {
        let read = |key: &str| StandardVerifier::new(key.trim()).map(|it| Box::new(it) as _);
        let all = key.split(',').map(read).collect::<Result<_, _>>();
        all.map(|all| Self(VerifierList::new(all)))
            .map_err(|_| "the key is not as `countersign audit key` prints it")
    }

    pub fn open(&self, note: &str) -> Result<Checkpoint, &'static str> {
        const MALFORMED: &str = "the checkpoint is malformed";
        let note = Note::from_bytes(note.as_bytes()).map_err(|_| MALFORMED)?;
        note.verify(&self.0)
            .map_err(|_| "the checkpoint was not signed with this key, or has been altered")?;
        let body = tlog_tiles::Checkpoint::from_bytes(note.text()).map_err(|_| MALFORMED)?;
        let selection = |more: &str| more.trim_end().strip_prefix(SELECTION)?.parse().ok();
        let more = Some(body.extension()).filter(|more| !more.is_empty());
        Ok(Checkpoint {
            tenant: Tenant::new(body.origin().strip_prefix(ORIGIN).ok_or(MALFORMED)?),
            size: body.size(),
            root: Digest(body.hash().0),
            selection: more.map(|more| selection(more).ok_or(MALFORMED)).transpose()?,
        })
    }
}
