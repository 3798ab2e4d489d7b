//! What a plan remembers of its runs on an accelerator, and so how it would make the next.

use oarlock_backend::internal::{Recording, Rehearsal, Way};

/// The host reads conditions, and fills two lanes in turn. Each combination has a recording of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Variant {
    pub conditions: u32,
    pub lane: usize,
}

struct History {
    variant: Variant,
    /// The script of the last run, if that was made call by call.
    enqueued: Option<Vec<u8>>,
    recorded: Option<(Vec<u8>, Box<dyn Recording>)>,
}

#[derive(Default)]
pub(super) struct Recordings(Vec<History>);

impl Recordings {
    pub fn has_run(&self, variant: Variant) -> bool {
        self.history(variant).is_some()
    }

    /// A script is recorded when it comes twice in a row. Its first run lets kernels and libraries set
    /// themselves up, and one that keeps changing would not repay the recording.
    pub fn way(&self, variant: Variant, rehearsal: &Rehearsal) -> Way {
        match self.history(variant).filter(|_| rehearsal.is_repeatable) {
            Some(History { recorded: Some((script, recording)), .. }) if *script == rehearsal.script => {
                Way::Replay(recording.number())
            }
            Some(history) if history.enqueued.as_ref() == Some(&rehearsal.script) => Way::Record,
            _ => Way::Enqueue,
        }
    }

    pub fn note_enqueued(&mut self, variant: Variant, script: &[u8]) {
        script.clone_into(self.history_mut(variant).enqueued.get_or_insert_default());
    }

    pub fn keep(&mut self, variant: Variant, script: &[u8], recording: Box<dyn Recording>) {
        self.history_mut(variant).recorded = Some((script.to_vec(), recording));
    }

    /// The recording, for a run that is about to replay it.
    pub fn for_replay(&mut self, variant: Variant) -> Option<&dyn Recording> {
        let history = self.history_mut(variant);
        history.enqueued = None;
        Some(&*history.recorded.as_ref()?.1)
    }

    fn history(&self, variant: Variant) -> Option<&History> {
        self.0.iter().find(|history| history.variant == variant)
    }

    fn history_mut(&mut self, variant: Variant) -> &mut History {
        let index = self.0.iter().position(|history| history.variant == variant).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(History { variant, enqueued: None, recorded: None });
        }
        &mut self.0[index]
    }
}
