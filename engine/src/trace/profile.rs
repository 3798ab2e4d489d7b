//! A trace's totals as a table.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

use oarlock_ops::fused::Fused;

use super::label::{Activity, Category, Label};
use super::{Total, Trace};

const SLOWEST_OPS: usize = 5;
const NAME_WIDTH: usize = 48;

pub(super) struct Profile<'a>(pub &'a Trace);

impl Profile<'_> {
    /// The totals of the labels that `name` gives a name, by that name, largest first.
    fn rows(&self, name: impl Fn(&Label) -> Option<String>) -> Vec<(String, Total)> {
        let mut rows = BTreeMap::<String, Total>::new();
        for (label, total) in self.0.labels.iter().filter(|(_, total)| total.count > 0) {
            if let Some(row) = name(label).map(|name| rows.entry(name).or_default()) {
                row.count += total.count;
                row.nanoseconds += total.nanoseconds;
            }
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| Reverse(row.1.nanoseconds));
        rows
    }

    fn kinds(&self, category: Category) -> Vec<(String, Total)> {
        let mut rows = self.rows(|label| {
            let is_remote = label.site.as_ref().is_some_and(|site| site.is_remote);
            let remark = if is_remote { ", with other processes" } else { "" };
            (label.category == category).then(|| format!("{}{remark}", label.name))
        });
        if category == Category::Waiting && self.0.idle > 0 {
            rows.push(("workers with no call to make".into(), Total { count: 0, nanoseconds: self.0.idle }));
        }
        rows
    }
}

impl Display for Profile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trace = self.0;
        let [steps, others, plans] =
            [Activity::Step, Activity::Run, Activity::Plan].map(|kind| trace.labels[kind as usize].1);
        let whole = trace.ended.saturating_sub(trace.began);
        let elsewhere = whole.saturating_sub(steps.nanoseconds + others.nanoseconds + plans.nanoseconds);
        let elsewhere = Total { count: 0, nanoseconds: elsewhere };
        heading(f, "Wall time")?;
        let parts = [
            ("training steps", steps),
            ("other runs", others),
            ("plans", plans),
            ("between runs", elsewhere),
        ];
        for (name, total) in parts.into_iter().filter(|part| part.1.nanoseconds > 0) {
            row(f, &format!("  {name}"), total, whole)?;
        }

        let groups = [Category::Compute, Category::Communication, Category::Waiting]
            .map(|category| (category, self.kinds(category)));
        let sum = |rows: &[(String, Total)]| rows.iter().map(|row| row.1.nanoseconds).sum::<u64>();
        let whole = groups.iter().map(|group| sum(&group.1)).sum();
        heading(f, "Time in runs, over all threads")?;
        for (category, rows) in &groups {
            row(f, &format!("  {}", category.name()), Total { count: 0, nanoseconds: sum(rows) }, whole)?;
            rows.iter().try_for_each(|(name, total)| row(f, &format!("    {name}"), *total, whole))?;
        }

        let steps = self.kinds(Category::Step);
        if !steps.is_empty() {
            heading(f, "Within the fused ops")?;
            steps.iter().try_for_each(|(name, total)| row(f, &format!("  {name}"), *total, whole))?;
        }

        heading(f, "Slowest ops, over all places")?;
        let ops = self.rows(|label| {
            // A fused op is listed by its steps. On a GPU it is one kernel, and has none.
            let site =
                label.site.as_ref().filter(|_| steps.is_empty() || !label.name.starts_with(Fused::TITLE))?;
            Some(format!("  {} -> {}", label.name, site.outputs))
        });
        ops.iter().take(SLOWEST_OPS).try_for_each(|(name, total)| row(f, name, *total, whole))?;
        if trace.devices.iter().any(|device| device.only_enqueues) {
            writeln!(
                f,
                "Ops show the host's time to enqueue them. The devices' time is in the wait for them."
            )?;
        }
        Ok(())
    }
}

fn heading(f: &mut fmt::Formatter<'_>, title: &str) -> fmt::Result {
    writeln!(f, "{title:<NAME_WIDTH$} {:>10} {:>12} {:>10} {:>7}", "count", "total ms", "mean us", "share")
}

fn row(f: &mut fmt::Formatter<'_>, name: &str, total: Total, whole: u64) -> fmt::Result {
    let (mut name, time) = (name.replace(char::is_control, " "), total.nanoseconds as f64);
    if name.chars().count() > NAME_WIDTH {
        name = format!("{name:.0$}...", NAME_WIDTH - 3);
    }
    let (count, mean) = match total.count {
        0 => Default::default(),
        count => (count.to_string(), format!("{:.2}", time / 1e3 / count as f64)),
    };
    let share = 100.0 * time / whole.max(1) as f64;
    writeln!(f, "{name:<NAME_WIDTH$} {count:>10} {:>12.3} {mean:>10} {share:>6.1}%", time / 1e6)
}
