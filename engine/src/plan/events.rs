//! On an asynchronous device a finished task has only been enqueued. Every edge that leaves its
//! stream therefore gets an event, whether it carries data or guards reused memory.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{DeviceContext, Event, Launch};

use super::Call;
use super::lists::Lists;

#[derive(Default)]
struct Signals {
    /// Before the call: a place of its own, and the event that its stream there waits for.
    waits: Vec<(u16, Arc<dyn Event>)>,
    /// After the call: an event for each asynchronous place of its own that something waits on.
    records: Vec<(u16, Arc<dyn Event>)>,
}

pub(crate) struct Events(Vec<Signals>);

impl Events {
    /// `None` if every context is synchronous.
    pub(super) fn between_streams(
        calls: &[Call],
        predecessors: &Lists,
        contexts: &[Arc<dyn DeviceContext>],
    ) -> Result<Option<Self>> {
        if !contexts.iter().any(|context| context.is_asynchronous()) {
            return Ok(None);
        }
        let mut signals: Vec<Signals> = calls.iter().map(|_| Signals::default()).collect();
        for (after, before) in predecessors.pairs().map(|(after, before)| (after as usize, before as usize)) {
            let (earlier, later) = (&calls[before], &calls[after]);
            for &source in
                earlier.places.iter().filter(|&&place| contexts[usize::from(place)].is_asynchronous())
            {
                for &target in
                    later.places.iter().filter(|&&place| (place, later.stream) != (source, earlier.stream))
                {
                    let records = &mut signals[before].records;
                    let position =
                        records.iter().position(|record| record.0 == source).unwrap_or(records.len());
                    if position == records.len() {
                        records.push((source, contexts[usize::from(source)].create_event()?.into()));
                    }
                    let event = Arc::clone(&records[position].1);
                    signals[after].waits.push((target, event));
                }
            }
        }
        Ok(Some(Self(signals)))
    }

    /// Enqueues call number `index` between its waits and its events.
    pub fn launch(
        &self,
        index: usize,
        call: &Call,
        contexts: &[Arc<dyn DeviceContext>],
        launch: Launch,
    ) -> Result<()> {
        let Signals { waits, records } = &self.0[index];
        waits
            .iter()
            .try_for_each(|(place, event)| contexts[usize::from(*place)].wait(call.stream, &**event))?;
        contexts[call.place().0].launch(call.stream, launch)?;
        records.iter().try_for_each(|(_, event)| event.record(call.stream))
    }
}
