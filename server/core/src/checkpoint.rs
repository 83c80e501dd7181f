//! Checkpoints: the signed size and root hash of a tenant's Merkle tree.
//!
//! The text format follows the C2SP specifications `tlog-checkpoint` and `signed-note`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_types::{Digest, Tenant};
use signed_note::{Note, Signature, StandardVerifier, VerifierList};
use tlog_tiles::Hash;

use crate::key::GateKey;

const KEY_NAME: &str = "countersign";
const ORIGIN_PREFIX: &str = "countersign/";
const SELECTION_PREFIX: &str = "selection ";
/// The byte that marks an Ed25519 key in `signed-note`.
const ED25519_KEY_TYPE: u8 = 1;

/// The state of a tenant's audit log at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub tenant: Tenant,
    /// The number of log entries in the tree.
    pub size: u64,
    pub root: Digest,
    /// In an export that holds only part of the log, the hash of the exported lines that come
    /// before this checkpoint.
    pub selection: Option<Digest>,
}

/// Verifies signed checkpoints against a list of public keys.
pub struct CheckpointVerifier(VerifierList);

/// Returns the id of a public key, and its bytes with the key type in front, as `signed-note`
/// encodes them.
fn encode_key(public: [u8; 32]) -> (u32, Vec<u8>) {
    let encoded = [&[ED25519_KEY_TYPE][..], &public].concat();
    (signed_note::key_id(KEY_NAME, &encoded), encoded)
}

/// Returns the gate's public key and the keys that it replaced, as the text that
/// `CheckpointVerifier::new` takes.
pub fn public_keys_text(key: &GateKey) -> String {
    let to_text =
        |(id, encoded)| format!("{KEY_NAME}+{id:08x}+{}", BASE64_STANDARD.encode(encoded));
    Vec::from_iter(key.all_public_keys().map(encode_key).map(to_text)).join(",")
}

impl Checkpoint {
    /// Signs the checkpoint, and returns the text of the signed note.
    #[expect(clippy::expect_used, reason = "a tenant's name is one plain word")]
    pub fn sign(&self, key: &GateKey) -> String {
        let extension =
            self.selection.map(|hash| format!("{SELECTION_PREFIX}{hash}\n")).unwrap_or_default();
        let origin = format!("{ORIGIN_PREFIX}{}", self.tenant);
        let body = tlog_tiles::Checkpoint::new(&origin, self.size, Hash(self.root.0), &extension);
        let body = body.expect("the origin is one line").to_bytes();
        let note = Signature::new(
            KEY_NAME.to_owned(),
            encode_key(key.public_bytes()).0,
            key.sign_bytes(&body).to_vec(),
        )
        .and_then(|signature| Note::new(&body, &[signature]));
        String::from_utf8_lossy(&note.expect("the note is plain text").to_bytes()).into_owned()
    }
}

impl CheckpointVerifier {
    /// Parses a comma-separated list of public keys, as `public_keys_text` writes it.
    pub fn new(key: &str) -> Result<Self, &'static str> {
        let parse_key =
            |key: &str| StandardVerifier::new(key.trim()).map(|verifier| Box::new(verifier) as _);
        let all = key.split(',').map(parse_key).collect::<Result<_, _>>();
        all.map(|all| Self(VerifierList::new(all)))
            .map_err(|_| "the key is not in the format that `countersign audit key` prints")
    }

    /// Checks the signature of `note`, and returns the checkpoint that it holds.
    pub fn verify(&self, note: &str) -> Result<Checkpoint, &'static str> {
        const MALFORMED: &str = "the checkpoint is malformed";
        let note = Note::from_bytes(note.as_bytes()).map_err(|_| MALFORMED)?;
        note.verify(&self.0)
            .map_err(|_| "the checkpoint was not signed with this key, or has been altered")?;
        let body = tlog_tiles::Checkpoint::from_bytes(note.text()).map_err(|_| MALFORMED)?;
        let parse_selection =
            |extension: &str| extension.trim_end().strip_prefix(SELECTION_PREFIX)?.parse().ok();
        let extension = Some(body.extension()).filter(|more| !more.is_empty());
        Ok(Checkpoint {
            tenant: Tenant::new(body.origin().strip_prefix(ORIGIN_PREFIX).ok_or(MALFORMED)?),
            size: body.size(),
            root: Digest(body.hash().0),
            selection: extension.map(|more| parse_selection(more).ok_or(MALFORMED)).transpose()?,
        })
    }
}
