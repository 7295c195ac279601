//! Takes the slot that is due, asks the driver about it, and publishes the answer.

use serde_json::json;
use tracing::warn;

use super::{
    super::{Memory, Provisioner},
    CapacityOptions, Pair, REFRESH_INTERVAL, manager,
};
use crate::{
    csi::{CallError, Operation, Reply},
    engine::{Context, Plan, Reason, Step},
    quantity::Quantity,
    time::Pace,
    views::{Capacity, DRIVER_LABEL, Key, Kind, MANAGER_LABEL, StorageClass},
};

/// After this many writes for one answer, the other slots get their turn.
const MAX_WRITES: u32 = 4;

pub struct Poll {
    pair: Pair,
    writes: u32,
}

impl Provisioner {
    pub(in super::super) fn poll(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let Some(options) = self.options.capacity.clone() else { return Ok(()) };
        cx.await_calls()?;
        let (survey, now) = (&mut self.survey, cx.now.instant);
        if memory.poll.is_none() {
            let Some(&(due, _)) = survey.queue.first().filter(|_| !cx.is_stopping) else {
                return Ok(());
            };
            if now < due {
                return Err(Step::Wait(Reason::Schedule.until(due)));
            }
            memory.poll =
                survey.queue.pop_first().map(|(_, pair)| Box::new(Poll { pair, writes: 0 }));
        }
        let Some(poll) = memory.poll.as_deref_mut() else { return Ok(()) };
        let class = cx.get::<StorageClass>(&Key::cluster_wide(&poll.pair.0))?;
        let result = match (survey.slots.get_mut(&poll.pair), class, &memory.answer) {
            (None, ..) | (_, None, _) => Ok(()),
            (Some(slot), Some(class), None) => {
                (slot.due, slot.is_outdated) = (None, false);
                slot.next_refresh = now + REFRESH_INTERVAL;
                let (parameters, segment) = (class.parameters.clone(), poll.pair.1.clone());
                let operation =
                    Operation::GetCapacity { capabilities: Vec::new(), parameters, segment };
                return Err(Step::Call(
                    vec![self.options.tuning.call(operation, None, false)],
                    Vec::new(),
                ));
            }
            (.., Some(Err(error))) => Err(error.to_string()),
            _ if poll.writes >= MAX_WRITES => Err("its object cannot be written".into()),
            (.., &Some(Ok(Reply::Capacity { available, largest_volume })))
                if available.min(largest_volume.unwrap_or(0)) >= 0 =>
            {
                self.publish(poll, available, largest_volume, &options, cx)?;
                Ok(())
            }
            _ => Err(CallError::Nonsense("it has a negative size".into()).to_string()),
        };

        if let Some(slot) = self.survey.slots.get_mut(&poll.pair) {
            let (class, segment) = &poll.pair;
            match result {
                Ok(()) => slot.pace = Pace::default(),
                Err(err) => {
                    warn!(class, ?segment, err, "Cannot refresh a capacity; the last value stays");
                    slot.pace.back_off(self.options.tuning.backoff, now);
                }
            }
            let usual = if std::mem::take(&mut slot.is_outdated) {
                slot.next_refresh
            } else {
                now + options.poll_interval
            };
            let due = slot.pace.pause(now).unwrap_or(usual);
            if let Some(old) = slot.due.replace(due) {
                self.survey.queue.remove(&(old, poll.pair.clone()));
            }
            self.survey.queue.insert((due, poll.pair.clone()));
        }
        cx.wake(cx.subject.clone());
        Ok(())
    }

    fn publish(
        &mut self,
        poll: &mut Poll,
        available: i64,
        largest_volume: Option<i64>,
        options: &CapacityOptions,
        cx: &mut Context,
    ) -> Plan {
        let Some(slot) = self.survey.slots.get_mut(&poll.pair) else { return Ok(()) };
        let owner = self.survey.owner.as_ref().and_then(Option::as_ref);
        let mut object = json!({
            "capacity": Quantity::from_bytes(available),
            "maximumVolumeSize": largest_volume.map(Quantity::from_bytes),
        });
        if let Some(owner) = owner {
            object["metadata"]["ownerReferences"] = json!([owner]);
        }
        let write = match cx.get_in::<Capacity>(options.extent(), &slot.object)? {
            Some(held) => {
                slot.is_published = true;
                let is_owned =
                    owner.is_none_or(|owner| held.owners.iter().any(|uid| owner["uid"] == **uid));
                let is_current =
                    (held.available, held.largest_volume) == (Some(available), largest_volume);
                cx.patch(Kind::Capacity, &held.meta, (!is_current || !is_owned).then_some(object))
            }
            None => {
                let manager = manager(self.options.node.as_ref().map(|node| &*node.name));
                object["metadata"]["labels"] =
                    json!({DRIVER_LABEL: cx.driver.name, MANAGER_LABEL: manager});
                object["storageClassName"] = json!(poll.pair.0);
                object["nodeTopology"] = json!({"matchLabels": poll.pair.1});
                Err(cx.create(Kind::Capacity, &slot.object, object))
            }
        };
        let write = self.survey.spend(write, cx);
        poll.writes += u32::from(matches!(write, Err(Step::Request(_))));
        write
    }
}
