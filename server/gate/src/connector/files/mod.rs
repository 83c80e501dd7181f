//! The `files` connector: one folder, confined by the operating system.

mod apply;
mod plan;
mod preview;
mod root;
mod snapshot;
mod tools;

use std::sync::Arc;

use countersign_core::policy::BuiltIn;
use countersign_core::resource::Location;
use serde_json::Value;

use self::plan::Located;
use self::root::Root;
use super::{Connector, Fault, Target};

pub(crate) struct Files {
    name: String,
    root: Arc<Root>,
}

impl Files {
    pub fn new(name: &str, root: Location) -> Self {
        Self { name: name.to_owned(), root: Arc::new(Root::new(root)) }
    }
}

impl Connector for Files {
    fn tools(&self) -> Vec<(String, BuiltIn)> {
        tools::describe(&self.name, &self.root.location)
    }

    fn locate(&self, tool: &str, args: &Value) -> Result<Box<dyn Target>, Fault> {
        let verb = tool.split_once('_').map_or(tool, |(_, verb)| verb);
        Ok(Box::new(Located::find(Arc::clone(&self.root), tools::parse(verb, args)?)?))
    }
}
