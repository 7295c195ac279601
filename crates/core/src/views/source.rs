//! A PersistentVolume as the driver is told of it.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Key, Pairs};
use crate::csi::{AccessMode, Capability, Driver, Mount, VolumeCapability};

/// Kubernetes' access modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Mode {
    ReadWriteOnce,
    ReadWriteOncePod,
    ReadOnlyMany,
    ReadWriteMany,
    #[serde(other)]
    Unknown,
}

/// A volume in CSI's terms.
#[derive(Debug, Default)]
pub struct Source {
    pub handle: String,
    pub(super) terms: Arc<SourceTerms>,
}

/// All but its handle, and so the same for many.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceTerms {
    pub expand_secret: Option<Key>,
    pub modify_secret: Option<Key>,
    pub publish_secret: Option<Key>,
    pub context: Pairs,
    pub is_read_only: bool,
    pub(super) modes: Modes,
    /// `None` for a block volume.
    pub(super) mount: Option<Mount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Modes {
    pub once: bool,
    pub once_pod: bool,
    pub read_many: bool,
    pub write_many: bool,
}

impl Mode {
    pub fn for_driver(self, driver: &Driver) -> Result<AccessMode, &'static str> {
        Modes::of(&[self]).fold(driver)
    }
}

impl Deref for Source {
    type Target = SourceTerms;

    fn deref(&self) -> &SourceTerms {
        &self.terms
    }
}

impl DerefMut for Source {
    fn deref_mut(&mut self) -> &mut SourceTerms {
        Arc::make_mut(&mut self.terms)
    }
}

impl SourceTerms {
    pub fn capability(&self, driver: &Driver) -> Result<VolumeCapability, &'static str> {
        Ok(VolumeCapability { mode: self.modes.fold(driver)?, mount: self.mount.clone() })
    }

    pub fn is_block(&self) -> bool {
        self.mount.is_none()
    }
}

impl Modes {
    pub fn of(modes: &[Mode]) -> Self {
        Self {
            once: modes.contains(&Mode::ReadWriteOnce),
            once_pod: modes.contains(&Mode::ReadWriteOncePod),
            read_many: modes.contains(&Mode::ReadOnlyMany),
            write_many: modes.contains(&Mode::ReadWriteMany),
        }
    }

    /// The one mode that CSI takes.
    fn fold(self, driver: &Driver) -> Result<AccessMode, &'static str> {
        let Self { once, once_pod, read_many, write_many } = self;
        let precise = driver.can(Capability::SingleNodeMultiWriter);
        Ok(match (once_pod, write_many, read_many, once) {
            (true, false, false, false) if precise => AccessMode::SingleNodeSingleWriter,
            (true, false, false, false) => AccessMode::SingleNodeWriter,
            (true, ..) => return Err("spec.accessModes has ReadWriteOncePod with another mode"),
            (_, true, ..) => AccessMode::MultiNodeMultiWriter,
            (.., true, true) => return Err("spec.accessModes has ReadOnlyMany with ReadWriteOnce"),
            (.., true, _) => AccessMode::MultiNodeReaderOnly,
            (.., true) if precise => AccessMode::SingleNodeMultiWriter,
            (.., true) => AccessMode::SingleNodeWriter,
            _ => return Err("spec.accessModes has no known mode"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn access_modes_fold_into_one() {
        use AccessMode::*;
        let fold = |modes: &str, capabilities: &[Capability]| {
            let has = |mode| modes.split(',').any(|listed| listed == mode);
            let (once, once_pod) = (has("RWO"), has("RWOP"));
            let modes = Modes { once, once_pod, read_many: has("ROX"), write_many: has("RWX") };
            let driver =
                Driver { name: "d".into(), capabilities: capabilities.iter().copied().collect() };
            SourceTerms { modes, ..SourceTerms::default() }.capability(&driver).ok().map(|c| c.mode)
        };
        for (modes, plain, precise) in [
            ("RWO", Some(SingleNodeWriter), Some(SingleNodeMultiWriter)),
            ("RWOP", Some(SingleNodeWriter), Some(SingleNodeSingleWriter)),
            ("ROX", Some(MultiNodeReaderOnly), Some(MultiNodeReaderOnly)),
            ("RWO,ROX,RWX", Some(MultiNodeMultiWriter), Some(MultiNodeMultiWriter)),
            ("RWO,ROX", None, None),
            ("RWOP,RWX", None, None),
            ("", None, None),
        ] {
            assert_eq!(fold(modes, &[]), plain, "{modes}");
            assert_eq!(fold(modes, &[Capability::SingleNodeMultiWriter]), precise, "{modes}");
        }
    }
}
