//! Turns a policy's text into a `Policy`, or says where it is wrong.

use std::collections::HashMap;
use std::sync::Arc;

use super::file::{PolicyFile, Text};
use super::role::Role;
use super::route::Route;
use super::{Platform, Policy, Tool};
use crate::mistake::{self, Mistake};
use crate::resource::{Glob, Globs, Pattern, Stance};

impl Policy {
    pub fn load(source: &str, platform: &Platform) -> Result<Self, Mistake> {
        let file: PolicyFile = mistake::from_toml(source)?;
        let tools = tools(&file, platform)?;
        let mut loader = Loader {
            globs: Globs::default(),
            tools: &tools,
            role_names: file.roles.keys().map(|name| name.get_ref().as_str()).collect(),
            warnings: Vec::new(),
        };

        let mut roles = HashMap::new();
        for (name, role) in &file.roles {
            roles.insert(name.get_ref().clone(), Role::new(role, &mut loader)?);
        }
        let mut shared_routes = Vec::new();
        for written in &file.routes {
            let route = Arc::new(Route::new(written, &mut loader)?);
            let Some(names) = &written.get_ref().roles else {
                shared_routes.push(route);
                continue;
            };
            for name in loader.roles(names)? {
                roles.entry(name).and_modify(|role| role.routes.push(Arc::clone(&route)));
            }
        }
        let warnings = loader.warnings;
        Ok(Self { platform: platform.clone(), tools, roles, shared_routes, warnings })
    }
}

fn tools(file: &PolicyFile, platform: &Platform) -> Result<HashMap<String, Tool>, Mistake> {
    let mut tools = HashMap::new();
    for (name, written) in &file.tools {
        let built_in = platform.tools.get(name.get_ref());
        if built_in.is_none() && platform.reserves(name.get_ref()) {
            return Err(Mistake::new(name.span(), format!("its connector has no tool `{name}`"))
                .suggest(name.get_ref(), platform.tools.keys().map(String::as_str)));
        }
        tools.insert(name.get_ref().clone(), Tool::new(built_in, Some(written))?);
    }
    for (name, built_in) in &platform.tools {
        if !tools.contains_key(name) {
            tools.insert(name.clone(), Tool::new(Some(built_in), None)?);
        }
    }
    Ok(tools)
}

/// What roles and routes need while they are compiled.
pub(super) struct Loader<'a> {
    globs: Globs,
    pub tools: &'a HashMap<String, Tool>,
    /// In order.
    role_names: Vec<&'a str>,
    pub warnings: Vec<Mistake>,
}

impl Loader<'_> {
    fn glob(&mut self, text: &Text) -> Result<Glob, Mistake> {
        self.globs.compile(text.get_ref()).map_err(|cause| bad_pattern(text).help(cause))
    }

    pub fn patterns(&mut self, texts: &[Text], stance: Stance) -> Result<Vec<Pattern>, Mistake> {
        let parse = |text: &Text| {
            Pattern::parse(text.get_ref(), stance, &mut self.globs)
                .map_err(|help| bad_pattern(text).help(help))
        };
        texts.iter().map(parse).collect()
    }

    /// Tool names and globs. A name must exist; so must a glob's match, where it is to restrict.
    pub fn tool_globs(&mut self, texts: &[Text], stance: Stance) -> Result<Vec<Glob>, Mistake> {
        let mut globs = Vec::new();
        for text in texts {
            let glob = self.glob(text)?;
            if self.tools_matching(&glob).next().is_none() {
                let unknown = Mistake::new(text.span(), format!("`{text}` names no tool"))
                    .help("declare it under [tools], or add its connector to the configuration")
                    .suggest(text.get_ref(), self.tools.keys().map(String::as_str));
                match (&glob, stance) {
                    (Glob::Any, _) => {}
                    (Glob::Wild(_), Stance::Allow) => self.warnings.push(unknown),
                    _ => return Err(unknown),
                }
            }
            globs.push(glob);
        }
        Ok(globs)
    }

    pub fn tools_matching<'a>(&'a self, glob: &'a Glob) -> Box<dyn Iterator<Item = &'a Tool> + 'a> {
        match glob {
            Glob::Literal(name) => Box::new(self.tools.get(&**name).into_iter()),
            _ => Box::new(self.tools.iter().filter(|(name, _)| glob.matches(name)).map(|(_, t)| t)),
        }
    }

    /// The roles that `texts` name, each once.
    pub fn roles(&mut self, texts: &[Text]) -> Result<Vec<String>, Mistake> {
        let mut found = Vec::new();
        for text in texts {
            let before = found.len();
            match self.glob(text)? {
                Glob::Literal(name) if self.role_names.binary_search(&&*name).is_ok() => {
                    found.push(name.into());
                }
                glob => {
                    let matching = self.role_names.iter().filter(|name| glob.matches(name));
                    found.extend(matching.map(|name| (*name).to_owned()));
                }
            }
            if found.len() == before {
                return Err(Mistake::new(text.span(), format!("`{text}` names no role"))
                    .suggest(text.get_ref(), self.role_names.iter().copied()));
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }
}

fn bad_pattern(text: &Text) -> Mistake {
    Mistake::new(text.span(), format!("`{text}` is not a valid pattern"))
}
