use std::path::Path;
use std::process::Command;

use oarlock_table::{SaveHeader, SaveKind, Selection, SparseRule, SparseTable, Table, shard_of};

use crate::common::*;

/// Written by the first release. Never replace it: add a file for a new format.
pub const FORMAT_1: &[u8] = include_bytes!("format-1.table");

fn as_format_1_was_trained() -> Table {
    let mut rule = RULE;
    (rule.rate, rule.seed) = (0.1, 42);
    let table = Table::builder(rule).decay(0.5).build().unwrap();
    train(&table, Some(20_000), &[(0, 8.0, 4.0), (1 << 63, 20.0, 10.0)]);
    train(&table, Some(20_002), &[(1 << 63, 2.0, 1.0), (u64::MAX, 1.0, 0.0)]);
    table
}

#[test]
fn format_1_still_opens() {
    let (header, trained) = (SaveHeader::read(FORMAT_1).unwrap(), as_format_1_was_trained());
    assert_eq!((header.kind, header.keys, header.date), (SaveKind::Full, 3, Some(20_002)));
    assert_eq!((header.rule, header.decay), (trained.rule(), 0.5));
    let table = Table::builder(header.rule).decay(header.decay).build().unwrap().load(FORMAT_1).unwrap();
    assert_eq!(row(&table, 0)[..3], [2.0, 1.0, 0.0125]);
    assert_eq!(saved(&table), saved(&trained));
}

#[test]
fn the_manuals_numpy_reads_every_kind() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let manual = std::fs::read_to_string(root.join("docs/formats.md")).unwrap();
    let mut blocks = manual.split("```python").filter_map(|rest| rest.split("```").next());
    let reader = blocks.find(|block| block.contains("def read_table")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let create = |name| std::fs::File::create(folder.path().join(name)).unwrap();
    let table = as_format_1_was_trained();
    table.save(create("full")).unwrap();
    table.export(Selection::base(), create("base")).unwrap();
    table.export(Selection::delta().min_score(0.0), create("delta")).unwrap();
    let checks = "
full, base, delta = map(read_table, ['full', 'base', 'delta'])
assert full['key'].tolist() == [0, 2**63, 2**64 - 1] and full['day'].tolist() == [20000, 20002, 20002]
assert full['show'].tolist() == [8, 7, 1] and full['state'][:, 3].tolist() == [0, 1, 0]
assert base['key'].tolist() == [2**63] and (base['embedx'][0] == full['embedx'][1]).all()
assert delta['click'].tolist() == [1, 3.5] and not delta['embedx'][0].any()
";
    let mut python = Command::new(root.join("target/python/bin/python"));
    let output = python.current_dir(&folder).arg("-c").arg(format!("{reader}{checks}")).output();
    let output = output.expect("scripts/test installs Python's packages");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn bases_and_deltas_follow_their_thresholds() {
    for settings in tiers() {
        let table = settings.build().unwrap();
        train(&table, Some(0), &[(1, 50.0, 50.0)]);
        train(&table, Some(1), &[(2, 50.0, 50.0)]);
        train(&table, Some(17), &[(3, 15.0, 0.0), (4, 14.0, 0.0)]);
        assert_eq!(keys_of(&table, Selection::base()), [2, 3]);
        assert_eq!(keys_of(&table, Selection::delta()), [2, 3]);
        let base = exported(&table, Selection::base());
        assert_eq!((&base[0].1[..], &base[1].1[3..]), (&row(&table, 2)[..5], &[0.0; 2][..]));

        fails(table.export_and_reset(Selection::base(), &mut [0; 100][..]), "cannot write");
        assert_eq!(keys_of(&table, Selection::delta()), [2, 3]);
        assert_eq!(table.export_and_reset(Selection::base(), Vec::new()).unwrap(), 2);
        assert_eq!(keys_of(&table, Selection::delta().min_delta_score(0.0)), []);

        train(&table, None, &[(2, 2.0, 0.0), (3, 3.0, 0.0), (4, 2.0, 0.0)]);
        assert_eq!(keys_of(&table, Selection::delta()), [3, 4]);
        table.reset_delta_scores(Selection::delta()).unwrap();
        train(&table, None, &[(2, 1.0, 0.0), (3, 1.0, 0.0)]);
        assert_eq!(keys_of(&table, Selection::delta()), [2]);
    }
}

#[test]
fn two_shards_load_as_five_and_as_one() {
    let (whole, halves) = (table(), [table(), table()]);
    for date in 0..3 {
        let keys = (0..500 - 100 * u64::from(date)).chain(EDGE_KEYS);
        let counts: Vec<_> = keys.map(|key| (key, (key % 90 + 1) as f32, 1.0)).collect();
        train(&whole, Some(date), &counts);
        for (shard, half) in halves.iter().enumerate() {
            let ours = counts.iter().copied().filter(|&(key, ..)| shard_of(key, 2) == shard);
            train(half, Some(date), &ours.collect::<Vec<_>>());
        }
    }
    let reshard = |files: &[Vec<u8>], shards| {
        let load = |shard: usize| {
            let empty = tiers()[shard % 2].clone().build().unwrap();
            saved(
                &files.iter().fold(empty, |table, file| table.load_shard(&file[..], shard, shards).unwrap()),
            )
        };
        (0..shards).map(load).collect::<Vec<_>>()
    };
    assert_eq!(reshard(&reshard(&halves.each_ref().map(saved), 5), 1), [saved(&whole)]);
}

#[test]
fn files_of_different_dates_keep_their_ages() {
    let files = [(1, 10), (2, 12)].map(|(key, date)| {
        let table = table();
        train(&table, Some(date), &[(key, 8.0, 0.0)]);
        saved(&table)
    });
    for order in [[0, 1], [1, 0]] {
        let empty = Table::builder(RULE).decay(0.5).build().unwrap();
        let table = order.iter().fold(empty, |table, &index| table.load(&files[index][..]).unwrap());
        assert_eq!((table.date(), row(&table, 1)[0], row(&table, 2)[0]), (Some(12), 2.0, 8.0));
    }
}

#[test]
fn a_save_that_does_not_fit_is_refused() {
    let mut base = Vec::new();
    table().export(Selection::base(), &mut base).unwrap();
    fails(table().load(&base[..]), "only a full save");
    fails(
        Table::builder(SparseRule::new(3)).build().unwrap().load(FORMAT_1),
        "has 2 values, but this one's has 3",
    );
    fails(table().load_shard(FORMAT_1, 2, 2), "no shard 2 of 2");
    for settings in tiers() {
        let table = settings.build().unwrap().load(FORMAT_1).unwrap();
        train(&table, None, &clicked([7]));
        fails(table.load(FORMAT_1), "key 0 is in the table already");
    }
    let fed = table();
    fed.feed_pass(&pass(&[1]), None).unwrap();
    fails(fed.load(FORMAT_1), "while a pass is fed");
}

#[test]
fn a_save_beside_training_holds_whole_passes() {
    let (table, counts) = (table(), clicked(0..3000));
    train(&table, None, &counts);
    std::thread::scope(|scope| {
        let trainer = scope.spawn(|| (0..30).for_each(|_| train(&table, None, &counts)));
        let (mut is_last, mut shows) = (false, 0.0);
        while !is_last {
            is_last = trainer.is_finished();
            let mut bytes = Vec::new();
            match table.save(&mut bytes) {
                Err(error) => fails::<()>(Err(error), "a pass is open"),
                Ok(_) => {
                    let rows = exported(&crate::common::table().load(&bytes[..]).unwrap(), every_key());
                    shows = rows[0].1[0];
                    assert!(rows.len() == 3000 && rows.iter().all(|(_, pulled)| pulled[0] == shows));
                }
            }
        }
        assert_eq!(shows, 62.0);
    });
}
