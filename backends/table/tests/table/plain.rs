//! The table as the manual describes it, on a plain map.

use std::collections::BTreeMap;

use oarlock_table::SparseRule;

/// Powers of this are exact, so the model need not round as the table does.
pub const DECAY: f32 = 0.5;
pub const SHRINK_DAYS: u32 = 4;

pub struct Plain {
    pub rule: SparseRule,
    pub limit: Option<u64>,
    pub date: Option<u32>,
    /// Each row as it was when last pushed to, and the date then.
    pub rows: BTreeMap<u64, (Vec<f32>, Option<u32>)>,
}

impl Plain {
    fn unseen_days(&self, key: u64, date: Option<u32>) -> u32 {
        self.rows[&key].1.map_or(0, |seen| date.unwrap() - seen)
    }

    pub fn row(&self, key: u64, date: Option<u32>) -> Vec<f32> {
        let mut row = vec![0.0; self.rule.row_len()];
        self.rule.fresh_row(key, &mut row);
        if let Some((stored, _)) = self.rows.get(&key) {
            row.clone_from(stored);
            let left = f64::from(DECAY).powi(self.unseen_days(key, date) as i32);
            row[..2].iter_mut().for_each(|count| *count = (f64::from(*count) * left) as f32);
        }
        row
    }

    fn score(&self, key: u64) -> f32 {
        let row = self.row(key, self.date);
        SparseRule::score(row[0], row[1])
    }

    pub fn end_pass(&mut self, keys: &[u64], working_set: &[f32], date: Option<u32>) {
        self.date = date.or(self.date);
        self.rows.values_mut().for_each(|(_, seen)| *seen = seen.or(date));
        for (&key, row) in keys.iter().zip(working_set.chunks(self.rule.row_len())) {
            if self.rule.was_pushed(row) {
                self.rows.insert(key, ([&row[..row.len() - 1], &[0.0]].concat(), self.date));
            }
        }
        let Some(limit) = self.limit.filter(|&limit| self.rows.len() as u64 > limit) else { return };
        let rank = |&key| (self.score(key), -i64::from(self.unseen_days(key, self.date)), key);
        let mut ranks: Vec<_> = self.rows.keys().filter(|key| !keys.contains(key)).map(rank).collect();
        ranks.sort_by(|left, right| left.partial_cmp(right).unwrap());
        for (.., key) in ranks.into_iter().take(self.rows.len() - (limit - limit / 10) as usize) {
            self.rows.remove(&key);
        }
    }

    pub fn shrink(&mut self) -> u64 {
        let is_stale = |&key: &u64| self.score(key) < 0.8 || self.unseen_days(key, self.date) > SHRINK_DAYS;
        let stale: Vec<_> = self.rows.keys().copied().filter(is_stale).collect();
        stale.iter().filter_map(|key| self.rows.remove(key)).count() as u64
    }

    /// What a base or delta holds. It resets their delta scores.
    pub fn export(&mut self, is_delta: bool) -> Vec<(u64, Vec<f32>)> {
        let delta_score = self.rule.pulled_len() + 2;
        let mut exported = Vec::new();
        for key in self.rows.keys().copied().collect::<Vec<_>>() {
            let row = self.row(key, self.date);
            let is_worthy = self.score(key) >= 1.5 && self.unseen_days(key, self.date) <= 16;
            if is_worthy && (!is_delta || row[delta_score] >= 0.25) {
                let mut pulled = vec![0.0; self.rule.pulled_len()];
                self.rule.pull(&row, &mut pulled);
                exported.push((key, pulled));
                self.rows.get_mut(&key).unwrap().0[delta_score] = 0.0;
            }
        }
        exported
    }
}
