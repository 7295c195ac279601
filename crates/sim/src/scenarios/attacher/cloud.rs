//! The driver, and the truth about what is published where.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_core::csi::{Call, CallError, CallResult, Code, Operation, Reply};

use crate::{Dice, World};

/// A volume's handle and a node's ID.
pub type Cable = (String, String);

#[derive(Debug)]
pub struct Cloud {
    pub lists: bool,
    pub aborts_overlap: bool,
    pub cables: BTreeSet<Cable>,
    /// The API server's version when each was last published.
    pub published_at: BTreeMap<Cable, u64>,
}

impl Cloud {
    pub fn draw(dice: &mut Dice) -> Self {
        let (cables, published_at) = Default::default();
        Self { lists: dice.chance(0.6), aborts_overlap: dice.chance(0.4), cables, published_at }
    }

    pub fn has(&self, handle: &str, node_id: &str) -> bool {
        self.cables.contains(&(handle.into(), node_id.into()))
    }

    pub fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        let refuse = |code, text: &str| Err(CallError::Answered(code, text.into()));
        match &call.operation {
            Operation::Publish { volume, node, .. } => {
                let cable = (volume.clone(), node.clone());
                self.published_at.insert(cable.clone(), world.api.version());
                self.cables.insert(cable);
                match world.strikes(0.05) {
                    true => refuse(Code::Internal, "failed after the volume was published"),
                    false => Ok(Reply::Published([("node".into(), node.clone())].into())),
                }
            }
            Operation::Unpublish { .. } if world.strikes(0.1) => {
                refuse(Code::NotFound, "no such volume, although there is")
            }
            Operation::Unpublish { volume, node } => {
                self.cables.remove(&(volume.clone(), node.clone()));
                Ok(Reply::Done)
            }
            Operation::ListVolumes { max_entries, token } => {
                Ok(self.page(*max_entries, token, world))
            }
            _ => refuse(Code::Unimplemented, ""),
        }
    }

    /// A token is the last handle of the page before. In a storm, entries go missing.
    fn page(&self, max_entries: i32, token: &str, world: &mut World) -> Reply {
        let mut volumes = BTreeMap::<String, Vec<String>>::new();
        for (handle, node_id) in self.cables.iter().filter(|(handle, _)| **handle > *token) {
            volumes.entry(handle.clone()).or_default().push(node_id.clone());
        }
        let limit = if max_entries > 0 { max_entries as usize } else { usize::MAX };
        let has_more = volumes.len() > limit;
        let mut published: Vec<_> = volumes.into_iter().take(limit).collect();
        let next = published.last().filter(|_| has_more).map(|(handle, _)| handle.clone());
        published.retain(|_| !world.strikes(0.1));
        Reply::Volumes { published, next: next.unwrap_or_default() }
    }
}
