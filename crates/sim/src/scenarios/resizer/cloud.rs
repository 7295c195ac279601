//! The driver and the storage behind it.

use outrigger_core::csi::{Call, CallError, CallResult, Code, Operation, Reply};

use super::{
    GIB, MAX_SIZE,
    objects::{Disk, INVALID_CLASS},
};
use crate::{Dice, World};

#[derive(Debug)]
pub struct Cloud {
    /// Otherwise only the node does.
    pub expands: bool,
    pub needs_node: bool,
    pub aborts_overlap: bool,
    is_offline_only: bool,
    /// Sizes are rounded up to a multiple of this.
    granularity: i64,
}

impl Cloud {
    pub fn draw(dice: &mut Dice) -> Self {
        let expands = dice.chance(0.85);
        Self {
            expands,
            needs_node: !expands || dice.chance(0.6),
            aborts_overlap: dice.chance(0.4),
            is_offline_only: dice.chance(0.2),
            granularity: dice.pick([1, GIB, 4 * GIB]),
        }
    }

    pub fn serve(&self, disk: &mut Disk, call: &Call, world: &mut World) -> CallResult {
        let refuse = |code, text: &str| Err(CallError::Answered(code, text.into()));
        match &call.operation {
            Operation::Expand { bytes, .. } => {
                if *bytes > MAX_SIZE {
                    return refuse(Code::OutOfRange, "too large");
                }
                let is_in_use =
                    world.api.get(&disk.pod).is_some_and(|pod| pod["status"]["phase"] == "Running");
                if self.is_offline_only && is_in_use {
                    return refuse(Code::FailedPrecondition, "in use");
                }
                let rounded = (bytes + self.granularity - 1) / self.granularity * self.granularity;
                disk.size = disk.size.max(rounded);
                // Some drivers forget to fill in the size.
                let bytes = if world.strikes(0.03) { 0 } else { disk.size };
                return Ok(Reply::Expanded { bytes, node_expansion_required: self.needs_node });
            }
            Operation::Modify { parameters, .. } if parameters["tier"] == INVALID_CLASS => {
                return refuse(Code::InvalidArgument, "no such tier");
            }
            Operation::Modify { parameters, .. } => disk.tier = parameters.get("tier").cloned(),
            _ => disk.iops = iops_of(call).cloned(),
        }
        if world.strikes(0.03) {
            return refuse(Code::Internal, "failed after the change was made");
        }
        Ok(Reply::Done)
    }
}

fn iops_of(call: &Call) -> Option<&String> {
    let Operation::ModifyProperties { parameters, .. } = &call.operation else { return None };
    parameters.get("iops")
}

pub fn handle_of(call: &Call) -> Option<&str> {
    if let Operation::Expand { volume, .. }
    | Operation::Modify { volume, .. }
    | Operation::ModifyProperties { volume, .. } = &call.operation
    {
        return Some(volume);
    }
    None
}
