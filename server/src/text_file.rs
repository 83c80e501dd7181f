//! Files that people write.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use countersign_core::mistake::Mistake;

#[derive(Clone, Debug)]
pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::decode(path, &bytes)
    }

    /// A file that does not exist has no text.
    pub fn read_or_empty(path: &Path) -> Result<Self> {
        if path.exists() { Self::read(path) } else { Self::decode(path, b"") }
    }

    /// UTF-8, or whatever a byte order mark says.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let file = Self { path: path.to_owned(), text: text.into_owned() };
        let offset = file.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        let mistake =
            Mistake::new(offset..offset, "this is not UTF-8").help("save the file as UTF-8");
        ensure!(!is_malformed, file.report(&mistake));
        Ok(file)
    }

    pub fn report(&self, mistake: &Mistake) -> String {
        mistake.report(self.path.display(), &self.text)
    }

    pub fn error(&self, mistake: Mistake) -> anyhow::Error {
        anyhow!(self.report(&mistake))
    }
}

/// Writes `text` whole or not at all, through any link. A new file is private.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let real = countersign_disk::resolve(&std::path::absolute(path)?);
    let write = || {
        let folder = real.parent().unwrap_or(&real);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        if let Ok(old) = real.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&real).map(drop).map_err(io::Error::from)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
