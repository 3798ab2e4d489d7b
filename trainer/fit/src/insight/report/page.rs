//! What the page is made from.

use crate::course::Course;
use crate::description::Description;
use crate::insight::assessment::{Assessment, Basis};
use crate::settings::data_of;
use crate::summary::Summary;

/// How a run has turned out.
#[derive(Clone, Copy)]
pub struct Findings<'a> {
    pub summary: &'a Summary,
    pub course: &'a Course,
    /// There is none if no rows were scored.
    pub assessment: Option<&'a Assessment>,
}

pub struct Page<'a> {
    pub command: &'a str,
    pub description: &'a Description,
    pub findings: Findings<'a>,
}

impl Page<'_> {
    /// Whether the evaluation data is the training data, under whatever name.
    pub(super) fn is_scored_on_training_rows(&self) -> bool {
        let Some(Basis::Evaluation(digest)) = self.findings.assessment.map(|it| it.basis) else {
            return false;
        };
        data_of(&self.description.settings).ends_with(&format!("{digest:016x}"))
    }
}
