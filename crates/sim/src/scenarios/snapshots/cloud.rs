//! A backend whose snapshots take time to become ready. A handle is the name that was asked for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use outrigger_core::csi::{
    Call, CallError, CallResult, Code, GroupSnapshotState, Operation, Reply, SnapshotState,
};

use crate::{Dice, World};

#[derive(Debug, Default)]
pub struct Cloud {
    pub lists: bool,
    pub aborts_overlap: bool,
    /// The longest time from taking a snapshot to its being ready.
    processing_millis: u64,
    pub cuts: BTreeMap<String, Cut>,
    /// The handles whose latest call has been carried out, whatever its caller was told.
    pub served: BTreeSet<String>,
}

/// A snapshot, or a group of them.
#[derive(Debug)]
pub struct Cut {
    pub volumes: Vec<String>,
    pub is_group: bool,
    pub ready_at: Duration,
}

/// A member's handle is its group's, `/` and its volume's.
pub fn handle_of(call: &Call) -> Option<String> {
    use Operation::*;
    match &call.operation {
        CreateSnapshot { name: handle, .. }
        | CreateGroupSnapshot { name: handle, .. }
        | DeleteSnapshot { snapshot: handle }
        | ListSnapshots { snapshot: handle }
        | DeleteGroupSnapshot { group: handle, .. } => Some(handle.clone()),
        _ => None,
    }
}

impl Cloud {
    pub fn draw(dice: &mut Dice) -> Self {
        Self {
            lists: dice.chance(0.7),
            aborts_overlap: dice.chance(0.5),
            processing_millis: dice.pick([1, 5000, 60_000]),
            ..Self::default()
        }
    }

    pub fn expect(&mut self, handle: &str) {
        self.served.remove(handle);
    }

    pub fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        let handle = handle_of(call).unwrap_or_default();
        self.served.insert(handle.clone());
        let (volumes, is_group) = match &call.operation {
            Operation::CreateSnapshot { volume, .. } => (vec![volume.clone()], false),
            Operation::CreateGroupSnapshot { volumes, .. } => (volumes.clone(), true),
            Operation::ListSnapshots { .. } => {
                let all = self.cuts.iter().flat_map(|(name, cut)| cut.parts(name, world));
                return Ok(Reply::Snapshots(all.filter(|part| part.handle == handle).collect()));
            }
            Operation::DeleteGroupSnapshot { snapshots, .. }
                if self
                    .cuts
                    .get(&handle)
                    .is_some_and(|cut| cut.volumes.len() != snapshots.len()) =>
            {
                return Err(CallError::Answered(
                    Code::InvalidArgument,
                    "members are missing".into(),
                ));
            }
            _ => {
                self.cuts.remove(&handle);
                return Ok(Reply::Done);
            }
        };
        let ready_at = world.now + world.dice.millis(0..self.processing_millis);
        let ready_at = if self.processing_millis > 1 { ready_at } else { world.now };
        let cut = self.cuts.entry(handle.clone()).or_insert(Cut { volumes, is_group, ready_at });
        let (members, is_ready) = (cut.parts(&handle, world), cut.ready_at <= world.now);
        Ok(match is_group {
            true => Reply::GroupSnapshot(GroupSnapshotState {
                handle,
                members,
                created: None,
                is_ready,
            }),
            false => Reply::Snapshots(members),
        })
    }
}

impl Cut {
    fn parts(&self, handle: &str, world: &World) -> Vec<SnapshotState> {
        let part = |volume: &String| SnapshotState {
            handle: if self.is_group { format!("{handle}/{volume}") } else { handle.into() },
            volume: volume.clone(),
            bytes: 1 << 30,
            created: None,
            is_ready: self.ready_at <= world.now,
            group: if self.is_group { handle.into() } else { String::new() },
        };
        self.volumes.iter().map(part).collect()
    }
}
