//! Ending the waits of a generation of an elastic job, once it has broken up.

use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

use anyhow::{Context, Error, Result, anyhow};

type Interrupt = Box<dyn FnOnce(&Error) + Send>;

#[derive(Default)]
struct State {
    reason: Option<String>,
    interrupts: Vec<Interrupt>,
}

#[derive(Default)]
pub(crate) struct Alarm(Mutex<State>);

impl Alarm {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One that comes too late is called at once.
    pub fn add(&self, interrupt: Interrupt) {
        let mut state = self.state();
        let Some(reason) = state.reason.clone() else { return state.interrupts.push(interrupt) };
        drop(state);
        interrupt(&anyhow!(reason));
    }

    pub fn raise(&self, reason: &str) {
        let interrupts = {
            let mut state = self.state();
            state.reason.get_or_insert_with(|| reason.to_owned());
            std::mem::take(&mut state.interrupts)
        };
        interrupts.into_iter().for_each(|interrupt| interrupt(&anyhow!("{reason}")));
    }

    pub fn check(&self) -> Result<()> {
        self.state().reason.clone().map_or(Ok(()), |reason| Err(anyhow!(reason)))
    }

    /// Gives the result of `work`, or the alarm's reason if that comes first.
    pub fn race<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, first) = mpsc::channel();
        let interrupter = sender.clone();
        self.add(Box::new(move |error| _ = interrupter.send(Err(anyhow!("{error:#}")))));
        std::thread::Builder::new().name("oarlock-connect".into()).spawn(move || {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let _ = sender.send(result.unwrap_or_else(|_| Err(anyhow!("connecting has panicked"))));
        })?;
        first.recv().context("connecting has failed")?
    }
}
