//! Files that people write.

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
