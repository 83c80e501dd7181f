//! Decides where an installed hook finds its agent's token.
//!
//! A file is preferred to a variable. A host may hide variables from a hook, and would show them to
//! the agent's own commands.

use std::path::PathBuf;

use anyhow::Result;
use countersign_core::hash::sha256;
use countersign_disk::text_file;

use super::Host;
use crate::client::{ConnectionOptions, TOKEN_VARIABLE};
use crate::folders;

/// The place from which an installed hook reads its token.
pub enum TokenSource {
    /// The file that `--token-file` named.
    GivenFile(PathBuf),
    /// A file to which the token in the environment is copied.
    CopiedFile { path: PathBuf, token: String },
    /// The same path below each user's home folder, because managed settings apply to every user.
    /// `token` is that of the user who installs the hook.
    HomeFile { relative_path: String, token: Option<String> },
    /// The hook's own environment, because there is no token to copy now.
    Environment,
}

impl TokenSource {
    pub fn choose(host: Host, is_managed: bool, connection: &ConnectionOptions) -> Result<Self> {
        if let Some(path) = &connection.token_file {
            return Ok(Self::GivenFile(path.clone()));
        }
        let token = connection.read_token().ok();
        if is_managed {
            let relative_path = format!(".config/countersign/{}.token", host.name());
            return Ok(Self::HomeFile { relative_path, token });
        }
        let Some(token) = token else { return Ok(Self::Environment) };
        // The path depends only on the token. Two installs then have the same command, which a
        // host runs only once.
        let name = format!("{}.token", sha256(&token).short().replace(' ', ""));
        Ok(Self::CopiedFile { path: folders::config()?.join(name), token })
    }

    /// Returns the shell text to append to the hook's command.
    pub fn shell_option(&self) -> Result<String> {
        Ok(match self {
            Self::GivenFile(path) | Self::CopiedFile { path, .. } => {
                let path = std::path::absolute(path)?;
                format!(" --token-file {}", shlex::try_quote(&path.to_string_lossy())?)
            }
            // The `~` is left unquoted, for each user's shell to expand.
            Self::HomeFile { relative_path, .. } => format!(" --token-file ~/{relative_path}"),
            Self::Environment => String::new(),
        })
    }

    /// Writes the token to its file, or warns that the hook has no token yet.
    pub fn save(self) -> Result<()> {
        let (path, token) = match self {
            Self::GivenFile(_) => return Ok(()),
            Self::CopiedFile { path, token } => (path, Some(token)),
            Self::HomeFile { relative_path, token } => {
                (folders::home()?.join(relative_path), token)
            }
            Self::Environment => {
                eprintln!(
                    "{TOKEN_VARIABLE} is not set. The hook blocks every call until the agent has \
                     it in its environment."
                );
                return Ok(());
            }
        };
        if let Some(token) = token {
            text_file::write_atomically(&path, &token)?;
            eprintln!(
                "The hook reads its token from {}, so you can unset {TOKEN_VARIABLE}.",
                path.display()
            );
        } else if !path.exists() {
            eprintln!(
                "{TOKEN_VARIABLE} is not set. The hook blocks every call until {} has a token.",
                path.display()
            );
        }
        Ok(())
    }
}
