//! How the three hosts differ.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::client::folders::{home, named_by};

/// The shortest that any host has by default.
pub const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Host {
    ClaudeCode,
    Codex,
    Gemini,
}

impl Host {
    /// As the command line has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    pub(super) fn before(self) -> &'static str {
        if self == Self::Gemini { "BeforeTool" } else { "PreToolUse" }
    }

    pub(super) fn after(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PostToolUse"],
            Self::Gemini => &["AfterTool"],
        }
    }

    /// The setting with which a repository turns off the hooks in a user's settings.
    pub(super) fn off_switch(self) -> &'static str {
        match self {
            Self::ClaudeCode => "disableAllHooks",
            Self::Codex => "features.hooks",
            Self::Gemini => "hooksConfig.enabled",
        }
    }

    /// What a hook's `timeout` counts.
    pub(super) fn tick(self) -> Duration {
        if self == Self::Gemini { Duration::from_millis(1) } else { Duration::from_secs(1) }
    }

    /// The project folder, where the host puts it in the environment.
    pub(super) fn project(self) -> Option<String> {
        let variable = match self {
            Self::ClaudeCode => "CLAUDE_PROJECT_DIR",
            Self::Gemini => "GEMINI_PROJECT_DIR",
            Self::Codex => return None,
        };
        std::env::var(variable).ok().filter(|folder| !folder.is_empty())
    }

    /// The settings file, from a home or a project folder.
    pub(super) fn settings(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".claude/settings.json",
            Self::Codex => ".codex/hooks.json",
            Self::Gemini => ".gemini/settings.json",
        }
    }

    pub(super) fn user_settings(self) -> Result<PathBuf> {
        let (variable, below) = match self {
            Self::ClaudeCode => ("CLAUDE_CONFIG_DIR", "settings.json"),
            Self::Codex => ("CODEX_HOME", "hooks.json"),
            Self::Gemini => ("GEMINI_CLI_HOME", self.settings()),
        };
        named_by(variable)
            .map_or_else(|| Ok(home()?.join(self.settings())), |it| Ok(it.join(below)))
    }
}
