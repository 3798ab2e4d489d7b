//! Random passes, compared with [`Plain`].

use std::thread;

use oarlock_table::{PassKeys, Selection, SparseRule, SparseTable, Table, TableBuilder};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::common::*;
use crate::plain::{DECAY, Plain, SHRINK_DAYS};

struct Trial {
    random: ChaCha8Rng,
    settings: TableBuilder,
    table: Table,
    plain: Plain,
    most_keys_per_pass: usize,
    latest_date: u32,
}

type Pass = (PassKeys, Option<u32>);

impl Trial {
    fn run(seed: u64, width: usize, most_keys_per_pass: usize, budget: Option<u64>, limit: Option<u64>) {
        let mut rule = SparseRule::new(width);
        (rule.seed, rule.embedx_threshold) = (seed, 2.0);
        let settings = Table::builder(rule).decay(DECAY).shrink_unseen_days(SHRINK_DAYS);
        let settings = settings.memory_budget(budget).max_keys(limit);
        let mut trial = Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            table: settings.clone().build().unwrap(),
            settings,
            plain: Plain { rule, limit, date: None, rows: Default::default() },
            most_keys_per_pass,
            latest_date: 20_000,
        };
        let mut fed = trial.draw_pass();
        trial.table.feed_pass(&fed.0, fed.1).unwrap();
        let mut used_disk = false;
        for _ in 0..(30_000 / most_keys_per_pass).min(40) {
            let next = trial.draw_pass();
            trial.train(&fed, &next);
            trial.maintain(&next);
            trial.compare();
            used_disk |= trial.table.disk_bytes() > 0;
            fed = next;
        }
        assert_eq!(used_disk, budget.is_some());
    }

    fn draw_pass(&mut self) -> Pass {
        let (random, most) = (&mut self.random, self.most_keys_per_pass);
        let count = random.random_range(0..=most);
        let id = |_| (20.0 * most as f64).powf(random.random()) as u64;
        let keys: Vec<_> =
            (0..count).map(id).map(|id| (id / 7).rotate_right(3) ^ EDGE_KEYS[id as usize % 7]).collect();
        let date = random.random_ratio(1, 4).then(|| {
            self.latest_date += random.random_range(0..3);
            self.latest_date
        });
        (pass(&keys), date)
    }

    fn train(&mut self, (keys, date): &Pass, next: &Pass) {
        let (Self { table, plain, random, .. }, keys) = (self, keys.keys());
        let rule = plain.rule;
        let mut rows = vec![f32::NAN; keys.len() * rule.row_len()];
        table.begin_pass(&mut rows).unwrap();
        assert_eq!(
            rows,
            keys.iter().flat_map(|&key| plain.row(key, date.or(plain.date))).collect::<Vec<_>>()
        );
        for row in rows.chunks_mut(rule.row_len()) {
            let mut pushed: Vec<_> = (0..rule.pulled_len()).map(|_| random.random_range(-1.0..1.0)).collect();
            pushed[0] = random.random_range(0..5) as f32;
            pushed[1] = pushed[0].min(random.random_range(0..3) as f32);
            rule.push(row, &pushed, -1.0);
        }
        let feed = || table.feed_pass(&next.0, next.1).unwrap();
        let end = || table.end_pass(&rows).unwrap();
        match random.random_range(0..8) {
            0 => {
                feed();
                return assert!(table.drop_open_pass());
            }
            1 => [&end as &dyn Fn(), &feed].iter().for_each(|call| call()),
            2 | 3 => [&feed as &dyn Fn(), &end].iter().for_each(|call| call()),
            _ => thread::scope(|scope| {
                scope.spawn(end);
                feed();
            }),
        }
        plain.end_pass(keys, &rows, *date);
    }

    /// Something that may happen between passes, with the next one fed.
    fn maintain(&mut self, fed: &Pass) {
        match self.random.random_range(0..16) {
            0 => assert_eq!(self.table.shrink().unwrap(), self.plain.shrink()),
            kind @ 1..=3 => {
                let selection = if kind == 1 { Selection::base() } else { Selection::delta() };
                assert_eq!(exported(&self.table, selection), self.plain.export(kind != 1));
                self.table.reset_delta_scores(selection).unwrap();
            }
            4 => {
                self.table = self.settings.clone().build().unwrap().load(&saved(&self.table)[..]).unwrap();
                self.table.feed_pass(&fed.0, fed.1).unwrap();
            }
            5 => {
                assert!(self.table.drop_fed_pass());
                self.table.feed_pass(&fed.0, fed.1).unwrap();
            }
            _ => {}
        }
    }

    fn compare(&self) {
        let Self { table, plain, .. } = self;
        let mut keys: Vec<_> = plain.rows.keys().copied().collect();
        assert_eq!((table.len(), table.date()), (keys.len() as u64, plain.date));
        assert_eq!(keys_of(table, every_key()), keys);
        keys.extend(EDGE_KEYS);
        let keys = pass(&keys);
        let mut rows = vec![f32::NAN; keys.keys().len() * plain.rule.row_len()];
        table.read(&keys, &mut rows).unwrap();
        assert_eq!(rows, keys.keys().iter().flat_map(|&key| plain.row(key, plain.date)).collect::<Vec<_>>());
    }
}

#[test]
fn in_memory() {
    for seed in 0..12 {
        Trial::run(seed, [0, 1, 8, 33][seed as usize % 4], 60, None, (seed % 3 > 0).then_some(60 + 4 * seed));
    }
}

#[test]
fn on_disk() {
    for (seed, budget, limit) in [(20, 0, None), (21, 8000, None), (22, 0, Some(70)), (23, 6000, Some(100))] {
        Trial::run(seed, 3, 60, Some(budget), limit);
    }
}

#[test]
fn with_passes_of_many_turns() {
    Trial::run(30, 1, 3000, Some(200_000), None);
}
