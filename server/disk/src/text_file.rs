//! Reads and writes the text files that people edit, such as the configuration and the policy.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use countersign_core::diagnostic::Diagnostic;

/// A file's text with its path, so that a diagnostic can name both file and line.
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

    /// Reads the file, or returns empty text if it does not exist.
    pub fn read_or_empty(path: &Path) -> Result<Self> {
        if path.exists() { Self::read(path) } else { Self::decode(path, b"") }
    }

    /// Decodes `bytes` as UTF-8, unless a byte order mark names another encoding.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let file = Self { path: path.to_owned(), text: text.into_owned() };
        let offset = file.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        let diagnostic = Diagnostic::new(offset..offset, "this is not UTF-8")
            .with_help("save the file as UTF-8");
        ensure!(!is_malformed, file.report(&diagnostic));
        Ok(file)
    }

    /// Formats `diagnostic` with its place in this file.
    pub fn report(&self, diagnostic: &Diagnostic) -> String {
        diagnostic.render(self.path.display(), &self.text)
    }

    pub fn error(&self, diagnostic: Diagnostic) -> anyhow::Error {
        anyhow!(self.report(&diagnostic))
    }
}

/// Replaces the file's contents atomically, following symbolic links. An existing file keeps its
/// permissions, and a new one is private. The folder is not synced, so a power cut can bring the
/// old contents back.
pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    let real = crate::resolve(&std::path::absolute(path)?);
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
