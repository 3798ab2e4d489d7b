//! What decides a run's result. Ranks must agree on it, and so must a resumed run with its start: a
//! different seed, rate or data file would train a wrong model without a word.

use std::collections::BTreeMap;

use anyhow::Result;
use oarlock_messages::ensure_usage;

/// Checkpoints store these, so names and spellings must stay. An option that is not in use is left
/// out, which lets later versions add more.
pub type Settings = BTreeMap<String, String>;

pub const NOT_GIVEN: &str = "not given";

/// The names of the settings that are read back.
pub const DATA_SETTING: &str = "the training data";
pub const DATE_SETTING: &str = "--date";
pub const HOLDOUT_SETTING: &str = "--validation";
pub const WINDOW_SETTING: &str = "--shuffle-rows";
pub const MIXING_SETTING: &str = "the mixing of the rows";

/// How `settings` describe the training data.
pub fn data_of(settings: &Settings) -> &str {
    settings.get(DATA_SETTING).map_or("", String::as_str)
}

/// The `--date` among `settings`.
pub fn date_of(settings: &Settings) -> Option<u32> {
    settings.get(DATE_SETTING)?.strip_prefix("day ")?.parse().ok()
}

pub fn check_resumable(then: &Settings, now: &Settings) -> Result<()> {
    let mut names: Vec<_> =
        then.keys().chain(now.keys()).filter(|&name| then.get(name) != now.get(name)).collect();
    names.sort();
    names.dedup();
    let describe = |name: &String| {
        let [then, now] = [then, now].map(|settings| settings.get(name).map_or(NOT_GIVEN, String::as_str));
        format!("{name} was {then}, and is now {now}")
    };
    ensure_usage!(
        names.is_empty(),
        "--resume goes on as the run began, but {}; to train its model another way, use --init-from",
        names.into_iter().map(describe).collect::<Vec<_>>().join("; ")
    );
    Ok(())
}
