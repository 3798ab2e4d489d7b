//! Collecting all that is wrong with a model, so that one error can list it.

use std::collections::HashMap;

use anyhow::{Result, ensure};

/// Reasons why a model cannot be trained, each with the places where it holds.
#[derive(Default)]
pub struct Problems {
    places: HashMap<String, Vec<String>>,
    reasons: Vec<String>,
}

impl Problems {
    pub fn add(&mut self, place: impl Into<String>, reason: impl Into<String>) {
        let places = self.places.entry(reason.into()).or_insert_with_key(|reason| {
            self.reasons.push(reason.clone());
            Vec::new()
        });
        places.push(place.into());
    }

    pub fn into_result(self) -> Result<()> {
        let line = |reason: &String| format!("\n  {reason}: {}", self.places[reason].join(", "));
        ensure!(
            self.reasons.is_empty(),
            "the model cannot be trained:{}",
            self.reasons.iter().map(line).collect::<String>()
        );
        Ok(())
    }
}
