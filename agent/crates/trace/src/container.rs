//! The container that a thread runs in.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};

use crate::Name;

/// A container, as its runtime named it when the trace was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Container {
    /// Its name, or else the first 12 digits of its id.
    #[serde(rename = "container")]
    pub name: Name,
    /// `namespace/name` in Kubernetes, or else the start of the pod's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Name>,
    /// The path of its own cgroup. Its threads may be in one below that.
    #[serde(skip)]
    pub cgroup: Name,
}

/// `name`, or `pod/name`.
impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pod.iter().try_for_each(|pod| write!(f, "{pod}/"))?;
        write!(f, "{}", self.name)
    }
}

impl Container {
    /// For serde's `serialize_with`.
    pub fn serialize_shared<S: Serializer>(
        container: &Option<Arc<Self>>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        container.as_deref().serialize(to)
    }

    /// What follows the name of a thread or a process: ` (in web)`, or nothing.
    pub fn suffix(container: Option<&Self>) -> String {
        container.map(|container| format!(" (in {container})")).unwrap_or_default()
    }
}
