//! Passes the library's notes on to a Python function.

use pyo3::prelude::*;

struct Listener(Py<PyAny>);

impl log::Log for Listener {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == oarlock_messages::TARGET
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            Python::try_attach(|py| {
                let called = self.0.call1(py, (record.args().to_string(),));
                called.map(drop).unwrap_or_else(|error| error.write_unraisable(py, None));
            });
        }
    }

    fn flush(&self) {}
}

/// Has `listener` called with each note, on the thread that makes it. Only a process's first listener counts.
#[pyfunction]
pub fn hear_notes(listener: Py<PyAny>) {
    if log::set_logger(Box::leak(Box::new(Listener(listener)))).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
