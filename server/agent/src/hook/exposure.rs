//! Finds the ways in which a host could run without its hook, for `hook install` and `doctor`.

use std::path::Path;

use clap::ValueEnum;
use countersign_core::policy::Weakness;

use super::Host;
use super::managed::{self, CodexRequirements};
use super::settings::{self, HostSettings};

/// Returns a finding for each hook of this user, or of this folder, that can be turned off.
pub fn check_installed_hooks() -> impl Iterator<Item = Weakness> {
    Host::value_variants()
        .iter()
        .filter_map(|host| check_hook(*host, &settings::files_with_hook(*host).first()?.0))
}

/// Returns a finding if the hook in the settings file at `path` can be turned off.
pub fn check_hook(host: Host, path: &Path) -> Option<Weakness> {
    let name = host.name();
    let managed = managed::settings_path(host);
    let install = format!("countersign hook install {name} --managed");
    if path != managed {
        let what = format!(
            "A repository's own settings can turn off the hook in {}, with `{}`",
            path.display(),
            host.disabling_setting()
        );
        let uninstall =
            match host.user_settings_path().is_ok_and(|user_settings| user_settings == path) {
                true => format!("countersign hook uninstall {name}"),
                false => format!("countersign hook uninstall {name} --settings {}", path.display()),
            };
        let advice =
            format!("Move it to the managed settings: run `{uninstall}`, and then `{install}`.");
        return Some(Weakness::new(what, advice));
    }
    let settings = HostSettings::load(host, &managed)?;
    let is_kept_on = match host {
        Host::ClaudeCode => !settings.disables_hooks(),
        Host::Codex => {
            CodexRequirements::read().is_ok_and(|required| required.hooks_enabled() == Some(true))
        }
        Host::Gemini => settings.flag(&settings::GEMINI_HOOKS_ENABLED) == Some(true),
    };
    let what =
        format!("The managed settings of {name} have the hook, and do not keep hooks turned on");
    (!is_kept_on).then(|| Weakness::new(what, format!("Run `{install}` again.")))
}
