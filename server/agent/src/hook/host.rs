//! The differences between the coding agents that can run the hook.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::folders;

/// The shortest default time-out that any host gives a hook.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A coding agent that runs the hook.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Host {
    ClaudeCode,
    Codex,
    Gemini,
}

impl Host {
    /// Returns the host's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// Returns the name of the event that comes before a tool runs.
    pub(super) fn pre_tool_event(self) -> &'static str {
        if self == Self::Gemini { "BeforeTool" } else { "PreToolUse" }
    }

    /// Returns the names of the events that come after a tool has run.
    pub(super) fn post_tool_events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PostToolUse"],
            Self::Gemini => &["AfterTool"],
        }
    }

    /// Returns the setting with which a repository can turn off the hooks in a user's settings.
    pub(super) fn disabling_setting(self) -> &'static str {
        match self {
            Self::ClaudeCode => "disableAllHooks",
            Self::Codex => "features.hooks",
            Self::Gemini => "hooksConfig.enabled",
        }
    }

    /// Returns the unit of a hook's `timeout` setting.
    pub(super) fn timeout_unit(self) -> Duration {
        if self == Self::Gemini { Duration::from_millis(1) } else { Duration::from_secs(1) }
    }

    /// Returns the project folder, if the host puts it in the environment.
    pub(super) fn project_folder(self) -> Option<String> {
        let variable = match self {
            Self::ClaudeCode => "CLAUDE_PROJECT_DIR",
            Self::Gemini => "GEMINI_PROJECT_DIR",
            Self::Codex => return None,
        };
        std::env::var(variable).ok().filter(|folder| !folder.is_empty())
    }

    /// Returns the path of the settings file, relative to a home or project folder.
    pub(super) fn relative_settings_path(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".claude/settings.json",
            Self::Codex => ".codex/hooks.json",
            Self::Gemini => ".gemini/settings.json",
        }
    }

    pub(super) fn user_settings_path(self) -> Result<PathBuf> {
        let (variable, below) = match self {
            Self::ClaudeCode => ("CLAUDE_CONFIG_DIR", "settings.json"),
            Self::Codex => ("CODEX_HOME", "hooks.json"),
            Self::Gemini => ("GEMINI_CLI_HOME", self.relative_settings_path()),
        };
        folders::from_env(variable).map_or_else(
            || Ok(folders::home()?.join(self.relative_settings_path())),
            |folder| Ok(folder.join(below)),
        )
    }
}
