//! The driver and the storage behind it.

use std::collections::BTreeSet;

use outrigger_core::{
    csi::{Call, CallError, CallResult, Code, ContentSource, CreatedVolume, Operation, Reply},
    views::Kind,
};

use super::objects::{SIZE, named};
use crate::{Dice, World};

#[derive(Debug)]
pub struct Cloud {
    pub aborts_overlap: bool,
    pub volumes: BTreeSet<String>,
    /// The volumes that have ever had a reply which calls for their deletion.
    pub misreported: BTreeSet<String>,
    /// The volumes whose source was gone when they were to be made.
    sourceless: BTreeSet<String>,
}

impl Cloud {
    pub fn draw(dice: &mut Dice) -> Self {
        let (volumes, misreported, sourceless) = Default::default();
        Self { aborts_overlap: dice.chance(0.4), volumes, misreported, sourceless }
    }

    pub fn free(&self) -> i64 {
        (1000 - self.volumes.len() as i64) * SIZE
    }

    pub fn is_hopeless(&self, volume: &str) -> bool {
        self.sourceless.contains(volume)
    }

    pub fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        let request = match &call.operation {
            Operation::CreateVolume(request) => request,
            Operation::DeleteVolume { volume } => {
                self.volumes.remove(volume);
                return Ok(Reply::Done);
            }
            _ => return Ok(Reply::Capacity { available: self.free(), largest_volume: None }),
        };
        let has_source = match &request.source {
            Some(ContentSource::Volume(handle)) => self.volumes.contains(handle),
            Some(ContentSource::Snapshot(name)) => {
                world.api.get(&named(Kind::Snapshot, name)).is_some()
            }
            None => true,
        };
        if !has_source && !self.volumes.contains(&request.name) {
            self.sourceless.insert(request.name.clone());
            return Err(CallError::Answered(Code::NotFound, "no such source".into()));
        }
        self.sourceless.remove(&request.name);
        self.volumes.insert(request.name.clone());
        let is_misreported = world.strikes(0.05);
        self.misreported.extend(is_misreported.then(|| request.name.clone()));
        Ok(Reply::Created(Box::new(CreatedVolume {
            handle: request.name.clone(),
            bytes: if is_misreported { 1 } else { request.bytes },
            has_source: request.source.is_some(),
            topology: request.requisite.get(request.first_preferred).cloned().into_iter().collect(),
            ..CreatedVolume::default()
        })))
    }
}
