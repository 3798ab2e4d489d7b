use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// A record is a key and one word. Groups are of 24 rows, so that a few keys meet every kind of boundary.
fn disk(parent: &Path) -> Disk {
    let layout = Layout { words: 3, block_rows: 2, page_blocks: 3, group_pages: 4 };
    Disk { layout, ..Disk::new(parent, 1 << 10, 3).unwrap() }
}

fn write(disk: &mut Disk, rows: &BTreeMap<u64, u32>) -> Result<()> {
    let record = |(&key, &value): (&u64, &u32)| [key as u32, (key >> 32) as u32, value];
    disk.write(|write| write(&rows.iter().flat_map(record).collect::<Vec<_>>()))
}

fn scanned(disk: &Disk) -> Result<Vec<(u64, u32)>> {
    let mut rows = Vec::new();
    disk.scan(|record| {
        rows.push((record::key(record), record[2]));
        Ok(())
    })?;
    Ok(rows)
}

fn found(disk: &Disk, keys: &[u64]) -> Result<Vec<Option<u32>>> {
    let mut values = vec![None; keys.len()];
    disk.get(keys.iter().copied(), |index, record| assert!(values[index].replace(record[2]).is_none()))?;
    Ok(values)
}

#[test]
fn runs_behave_as_one_map() {
    let (parent, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    let (mut disk, mut map, mut most_runs) = (disk(parent.path()), BTreeMap::new(), 0);
    let keys: Vec<_> = (0..200).chain(u64::MAX - 199..=u64::MAX).collect();
    for round in 0..400 {
        let share = random.random::<f64>().powi(4);
        let rows = keys.iter().filter(|_| random.random_bool(share)).map(|&key| (key, round)).collect();
        write(&mut disk, &rows).unwrap();
        // Slowly, so that several merges are under way.
        disk.merge_some(random.random_range(0..8)).unwrap();
        most_runs = most_runs.max(disk.runs.all().len());
        map.extend(rows);
        if random.random_ratio(1, 30) {
            let divisor = random.random_range(1..5);
            let edit = |record: &mut [u32]| {
                record[2] += 1;
                !record::key(record).is_multiple_of(divisor)
            };
            disk.rewrite(edit).unwrap();
            map.values_mut().for_each(|value| *value += 1);
            map.retain(|key, _| !key.is_multiple_of(divisor));
        }
        assert_eq!(scanned(&disk).unwrap(), Vec::from_iter(map.clone()));
        for sought in [keys.clone(), keys.iter().copied().filter(|_| random.random_bool(share)).collect()] {
            let values: Vec<_> = sought.iter().map(|key| map.get(key).copied()).collect();
            assert_eq!(found(&disk, &sought).unwrap(), values);
        }
        assert!(disk.runs.all().iter().all(|run| run.file.0.metadata().unwrap().len() == run.bytes()));
    }
    assert!((5..25).contains(&most_runs), "{most_runs}");
}

#[test]
fn damage_anywhere_in_a_file_is_an_error() {
    let (parent, keys) = (tempfile::tempdir().unwrap(), Vec::from_iter(0..31));
    let mut disk = disk(parent.path());
    write(&mut disk, &keys.iter().map(|&key| (key, 7)).collect()).unwrap();
    let (file, whole) = (&disk.runs.all()[0].file.0, scanned(&disk).unwrap());
    for offset in 0..disk.bytes() {
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset).unwrap();
        file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
        assert!(format!("{:#}", found(&disk, &keys).unwrap_err()).contains("damaged"));
        assert!(scanned(&disk).ok().is_none_or(|rows| rows == whole));
        file.write_all_at(&byte, offset).unwrap();
    }
}

#[test]
fn a_merge_or_a_rewrite_that_fails_changes_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let (mut disk, away) = (disk(parent.path()), parent.path().join("away"));
    for key in [1, 2] {
        write(&mut disk, &[(key, 7)].into()).unwrap();
    }
    std::fs::rename(disk.folder.path(), &away).unwrap();
    write(&mut disk, &[(1, 8)].into()).unwrap_err();
    disk.merge_some(1).unwrap_err();
    disk.rewrite(|record| record::key(record) == 2).unwrap_err();
    assert_eq!(found(&disk, &[1, 2, 3]).unwrap(), [Some(7), Some(7), None]);
    std::fs::rename(&away, disk.folder.path()).unwrap();
    write(&mut disk, &[(1, 8)].into()).unwrap();
    disk.merge_some(1).unwrap();
    assert_eq!(scanned(&disk).unwrap(), [(1, 8), (2, 7)]);
}
