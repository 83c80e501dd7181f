//! Reads and edits Countersign's hooks in a host's settings. The rest of the file is preserved,
//! comments included.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use countersign_disk::text_file::TextFile;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};

use super::{Host, managed};

pub const GEMINI_HOOKS_ENABLED: [&str; 2] = ["hooksConfig", "enabled"];

/// A host's settings file, as an editable syntax tree.
pub struct HostSettings {
    host: Host,
    root: CstRootNode,
}

impl HostSettings {
    /// Parses `text` as strictly as the host does, since the host ignores every hook in a file that
    /// it cannot read.
    pub fn parse(host: Host, text: &str) -> Result<Self> {
        let options = ParseOptions {
            allow_comments: host == Host::Gemini,
            allow_loose_object_property_names: false,
            allow_trailing_commas: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(text, &options).map_err(|error| anyhow!("{error}"))?;
        // Refuse duplicate keys: this code would edit the first, and the host would read the last.
        let mut objects: Vec<_> = root.object_value().into_iter().collect();
        objects.extend(root.object_value().and_then(|top| top.object_value("hooks")));
        for object in objects {
            let mut names: Vec<_> = object
                .properties()
                .iter()
                .filter_map(|property| property.name()?.decoded_value().ok())
                .collect();
            names.sort_unstable();
            if let Some([name, _]) = names.windows(2).find(|pair| pair.first() == pair.last()) {
                return Err(anyhow!("the file has the key `{name}` twice"));
            }
        }
        Ok(Self { host, root })
    }

    /// Returns the settings at `path`, if the host could read them.
    pub fn load(host: Host, path: &Path) -> Option<Self> {
        Self::parse(host, &TextFile::read(path).ok()?.text).ok()
    }

    pub fn text(&self) -> String {
        self.root.to_string()
    }

    /// Returns whether the file turns every hook off.
    pub fn disables_hooks(&self) -> bool {
        self.flag(&["disableAllHooks"]) == Some(true)
            || self.flag(&GEMINI_HOOKS_ENABLED) == Some(false)
    }

    /// Returns the boolean that `keys` lead to.
    pub fn flag(&self, keys: &[&str]) -> Option<bool> {
        let (last, outer) = keys.split_last()?;
        let object = outer
            .iter()
            .try_fold(self.root.object_value()?, |object, key| object.object_value(key))?;
        Some(object.get(last)?.value()?.as_boolean_lit()?.value())
    }

    /// Turns Gemini's hooks on explicitly. In managed settings, no repository can override that.
    pub fn enable_gemini_hooks(&self) -> Result<()> {
        let [section, key] = GEMINI_HOOKS_ENABLED;
        let top = self.root.object_value_or_create().context("the file is not a JSON object")?;
        let section =
            top.object_value_or_create(section).context("`hooksConfig` is not an object")?;
        match section.get(key) {
            Some(property) => property.set_value(true.into()),
            None => drop(section.append(key, true.into())),
        }
        Ok(())
    }

    /// Returns the name of Countersign's hook, if it has one.
    pub fn hook_name(&self) -> Option<String> {
        let (_, _, hook) = self.own_hooks(self.host.pre_tool_event()).into_iter().next()?;
        hook.get("name")?.value()?.as_string_lit()?.decoded_value().ok()
    }

    /// Appends a hook that runs on `event` for every tool.
    pub fn add_hook(&self, event: &str, hook: Vec<(String, CstInputValue)>) -> Result<()> {
        let top = self.root.object_value_or_create().context("the file is not a JSON object")?;
        let hooks = top.object_value_or_create("hooks").context("`hooks` is not an object")?;
        let groups = hooks
            .array_value_or_create(event)
            .with_context(|| format!("`hooks.{event}` is not a list"))?;
        let list = CstInputValue::Array(vec![CstInputValue::Object(hook)]);
        groups.append(CstInputValue::Object(vec![
            ("matcher".into(), "*".into()),
            ("hooks".into(), list),
        ]));
        Ok(())
    }

    /// Removes Countersign's hooks, and any group, list or object that this leaves empty.
    pub fn remove_own_hooks(&self) {
        let Some(top) = self.root.object_value() else { return };
        for event in [self.host.pre_tool_event()].iter().chain(self.host.post_tool_events()) {
            for (groups, group, hook) in self.own_hooks(event) {
                hook.remove();
                if group.array_value("hooks").is_some_and(|hooks| hooks.elements().is_empty()) {
                    group.remove();
                }
                let hooks = top.object_value("hooks");
                if let Some(hooks) = hooks.filter(|_| groups.elements().is_empty()) {
                    if let Some(property) = hooks.get(event) {
                        property.remove();
                    }
                    if hooks.properties().is_empty()
                        && let Some(property) = top.get("hooks")
                    {
                        property.remove();
                    }
                }
            }
        }
    }

    /// Returns each of Countersign's hooks for `event`, as its list of groups, its group and the
    /// hook itself.
    fn own_hooks(&self, event: &str) -> Vec<(CstArray, CstObject, CstObject)> {
        let hooks = self.root.object_value().and_then(|top| top.object_value("hooks"));
        let Some(groups) = hooks.and_then(|hooks| hooks.array_value(event)) else {
            return Vec::new();
        };
        let objects =
            |list: CstArray| list.elements().into_iter().filter_map(|node| node.as_object());
        let is_ours = |hook: &CstObject| {
            let command = hook
                .get("command")
                .and_then(|property| property.value()?.as_string_lit()?.decoded_value().ok());
            let words = command.and_then(|command| shlex::split(&command)).unwrap_or_default();
            // A command that does anything more than run the hook belongs to the user.
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let words = words.strip_suffix(&["||", "exit", "2"]).unwrap_or(&words);
            matches!(words, [_, "hook", host, rest @ ..] if *host == self.host.name() && rest.iter().all(|word| !word.contains(['&', '|', ';'])))
        };
        let mut found = Vec::new();
        for group in objects(groups.clone()) {
            let hooks = group.array_value("hooks").into_iter().flat_map(objects).filter(is_ours);
            found.extend(hooks.map(|hook| (groups.clone(), group.clone(), hook)));
        }
        found
    }

    /// Returns the shortest time-out of Countersign's pre-tool hooks, or `None` if the file has
    /// none.
    fn timeout(&self) -> Option<Duration> {
        let timeout_of = |(_, _, hook): (_, _, CstObject)| {
            let ticks: f64 =
                hook.get("timeout")?.value()?.as_number_lit()?.to_string().parse().ok()?;
            Duration::try_from_secs_f64(self.host.timeout_unit().as_secs_f64() * ticks.min(1e9))
                .ok()
        };
        self.own_hooks(self.host.pre_tool_event())
            .into_iter()
            .map(|found| timeout_of(found).unwrap_or(super::host::DEFAULT_TIMEOUT))
            .min()
    }
}

/// Returns the shortest time-out that any of the host's settings give the hook. People may edit
/// these after the install.
pub fn shortest_timeout(host: Host) -> Option<Duration> {
    files_with_hook(host).into_iter().map(|(_, timeout)| timeout).min()
}

/// Returns the settings files that apply here and contain the hook, each with the hook's time-out.
pub fn files_with_hook(host: Host) -> Vec<(PathBuf, Duration)> {
    let project = host.project_folder().map(PathBuf::from).unwrap_or_default();
    let with_timeout =
        |path: PathBuf| Some((path.clone(), HostSettings::load(host, &path)?.timeout()?));
    settings_files(host, &project).filter_map(with_timeout).collect()
}

/// Returns whether any of Gemini's settings make its searches disregard `.gitignore`.
pub fn gemini_searches_ignored_files(project: &Path) -> bool {
    let keys = ["context", "fileFiltering", "respectGitIgnore"];
    let defaults = managed::settings_path(Host::Gemini).with_file_name("system-defaults.json");
    let mut files =
        settings_files(Host::Gemini, project).chain([defaults]).filter(|path| path.exists());
    // Assume the worst of a file that cannot be parsed here, such as one with a duplicate key.
    // Gemini may still read it.
    files.any(|path| {
        HostSettings::load(Host::Gemini, &path)
            .is_none_or(|settings| settings.flag(&keys) == Some(false))
    })
}

/// Returns the settings files that apply in `project`, starting with the managed one.
fn settings_files(host: Host, project: &Path) -> impl Iterator<Item = PathBuf> {
    let shared = project.join(host.relative_settings_path());
    let local = shared.with_file_name("settings.local.json");
    [managed::settings_path(host)]
        .into_iter()
        .chain(host.user_settings_path())
        .chain([shared, local])
}
