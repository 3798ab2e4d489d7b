//! Ranks that each read a share get what one reader gets.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use parquet::file::properties::WriterProperties;

use super::*;
use crate::{Mixed, Peers, Scattered, load_for_training};

type Open = fn(&DataOptions) -> Result<TrainingData>;

const BY_DATA: Open = |options| load_for_training(options, None, Wanted::ByData);

/// One of several threads that stand for ranks.
#[derive(Debug)]
struct Thread {
    rank: usize,
    meeting: Arc<(Barrier, Mutex<Vec<Vec<u8>>>)>,
}

impl Peers for Thread {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.meeting.1.lock().unwrap().len()
    }

    fn most_bytes(&self) -> usize {
        1 << 20
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (barrier, values) = &*self.meeting;
        values.lock().unwrap()[self.rank] = bytes.to_vec();
        barrier.wait();
        let all = values.lock().unwrap().clone();
        barrier.wait();
        Ok(all)
    }

    fn report_progress(&self) -> Result<()> {
        Ok(())
    }
}

/// What `work` gives on a rank for each of the options.
fn on_ranks<T: Send>(
    options: Vec<DataOptions>,
    kept_bytes: usize,
    work: impl Fn(&DataOptions) -> T + Sync,
) -> Vec<T> {
    let meeting = Arc::new((Barrier::new(options.len()), Mutex::new(vec![Vec::new(); options.len()])));
    thread::scope(|scope| {
        let start = |(rank, mut options): (usize, DataOptions)| {
            let (peers, work) = (Arc::new(Thread { rank, meeting: meeting.clone() }), &work);
            scope.spawn(move || {
                tune(48, 1, kept_bytes);
                options.read.peers = Some(peers);
                work(&options)
            })
        };
        let ranks: Vec<_> = options.into_iter().enumerate().map(start).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn all_rows(data: &Dataset) -> Vec<Row> {
    if data.rows == 0 { Vec::new() } else { split(data) }
}

/// Opens the data on several numbers of ranks, and gives the largest part of the rows that one of four read.
#[track_caller]
fn assert_shared(options: &DataOptions, open: Open) -> f64 {
    let alone = open(options).unwrap();
    let expected = rows(&alone.train, 50);
    let mut largest = 0;
    for (ranks, kept_bytes) in [(2, usize::MAX), (7, 0), (4, usize::MAX)] {
        let opened = on_ranks(vec![options.clone(); ranks], kept_bytes, |options| open(options).unwrap());
        let mut joined = Vec::new();
        for TrainingData { train, schema, .. } in &opened {
            assert!(train.peers().is_some() && train.own().1 == joined.len());
            assert_eq!(schema.class_names(), alone.schema.class_names());
            assert_eq!(train.bytes_per_row(), alone.train.bytes_per_row());
            assert_eq!(train.has_only_categories(), alone.train.has_only_categories());
            assert_eq!(train.digest(), opened[0].train.digest());
            joined.extend(rows(train.own().0, 50));
        }
        assert!(joined == expected, "on {ranks} ranks");
        assert!(rows(&opened[1].train, 50) == expected, "a rank can still read all rows");
        // A resumed run has the stored schema, and may have any number of ranks.
        if options.read.format != Some(crate::Format::Safetensors) {
            let resumed = crate::load_for_continuing(options, opened[0].schema.clone()).unwrap();
            assert_eq!(resumed.train.digest(), opened[0].train.digest());
        }
        largest = opened.iter().map(|it| it.train.own().0.rows()).max().unwrap();
    }
    largest as f64 / expected.len() as f64
}

fn table(rows: std::ops::Range<usize>) -> String {
    let line = |row: usize| {
        let price =
            if row.is_multiple_of(9) { String::new() } else { format!("{}.5", 1000 + row * row % 97) };
        format!("\"caf\u{e9}, {}\",{price},{},{}\n", row % 13, row % 3, ["no", "yes", "later"][row % 5 / 2])
    };
    format!("shop,price,weight,label\n{}", rows.map(line).collect::<String>())
}

fn folder(files: impl IntoIterator<Item = Vec<u8>>) -> Sample {
    let sample = Sample(TempDir::new().unwrap());
    std::fs::create_dir(sample.path()).unwrap();
    for (number, bytes) in files.into_iter().enumerate() {
        std::fs::write(sample.path().join(format!("part-{number:02}")), bytes).unwrap();
    }
    sample
}

#[test]
fn a_file_of_any_format_is_cut_evenly() {
    let slots =
        (0..300).map(|row| format!("click:{} user:{} late{}:7 d:{row}.5\n", row % 2, row % 11, row / 250));
    let libsvm = (0..300).map(|row| format!("{} 1:{row}.5 {}:0.25\n", row % 2, 2 + row / 100));
    let (frame, _) = frames::customers();
    let in_groups = WriterProperties::builder().set_max_row_group_row_count(Some(17)).build();
    let samples = [
        (table(0..300).into_bytes(), "--weight weight"),
        (format!("\u{feff}Sales\r\n\r\n{}", table(0..300).replace('\n', "\r\n")).into_bytes(), ""),
        (table(0..300).trim_end().chars().map(|letter| letter as u8).collect(), ""),
        (table(0..300).replace('\n', "\r").into_bytes(), ""),
        (criteo(200).into_bytes(), ""),
        (slots.collect::<String>().into_bytes(), ""),
        (libsvm.collect::<String>().into_bytes(), "--format libsvm"),
        (frames::parquet(&frame, in_groups), ""),
    ];
    for (bytes, words) in samples {
        let sample = Sample::new(bytes);
        assert!(assert_shared(&sample.options(words), BY_DATA) < 0.3);
    }
    let sample = Sample::new(tensors::file(0.5));
    assert!(assert_shared(&sample.options("--format safetensors"), tensors::open_with) < 0.3);
}

#[test]
fn files_that_cannot_be_cut_go_whole_to_one_rank() {
    let utf16 =
        |text: String| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let parts = (0..12).map(|part| table(100 * part..100 * (part + 1)));
    let packed = folder(parts.map(gzip));
    assert!(assert_shared(&packed.options(""), BY_DATA) < 0.35);
    // Some of the ranks are left with no rows.
    let mixed = folder([utf16(table(0..400)), gzip(table(400..900)), table(900..950).into_bytes()]);
    assert_shared(&mixed.options(""), BY_DATA);
}

#[test]
fn ranks_read_alone_what_they_cannot_share() {
    let notes =
        (0..40).map(|row| format!("\"{}\",{row}.5,{}\n", format!("a{},1,0\n", row % 3).repeat(30), row % 2));
    let tabular: Open = |options| load_for_training(options, None, Wanted::Tabular);
    let samples = [
        (format!("note,size,label\n{}", notes.collect::<String>()).into_bytes(), BY_DATA),
        (gzip(table(0..3000)), BY_DATA),
        (table(0..20).into_bytes(), BY_DATA),
        (table(0..300).into_bytes(), tabular),
    ];
    for (bytes, open) in samples {
        let sample = Sample::new(bytes);
        let expected = open(&sample.options("")).unwrap().train;
        for train in on_ranks(vec![sample.options(""); 3], usize::MAX, |options| open(options).unwrap().train)
        {
            assert!(train.peers().is_none() && train.digest() == expected.digest());
        }
    }
}

#[test]
fn ranks_with_other_files_or_options_find_other_digests() {
    let (sample, other) = (Sample::new(table(0..300)), Sample::new(table(0..300).replace("yes", "Yep")));
    for odd in [other.options(""), sample.options("--ignore weight")] {
        let open = |options: &DataOptions| BY_DATA(options).unwrap().train.digest();
        let digests = on_ranks(vec![sample.options(""), odd], usize::MAX, open);
        assert_ne!(digests[0], digests[1]);
    }
}

#[test]
fn every_rank_names_the_first_fault_with_its_line() {
    let lines = |bad: &str| criteo(150) + bad + &criteo(100) + bad + &criteo(30);
    let stray = criteo(1).replacen('0', "maybe", 1);
    for bad in ["1\t2\n", &stray] {
        let sample = Sample::new(lines(bad));
        for opened in on_ranks(vec![sample.options("--format criteo"); 4], usize::MAX, BY_DATA) {
            assert_says(opened, &["line 151"]);
        }
    }
}

#[test]
fn an_empty_file_is_opened_by_some_rank() {
    for at in 0..3 {
        let mut files = vec![tensors::file(0.5); 2];
        files.insert(at, Vec::new());
        let sample = folder(files);
        for opened in on_ranks(vec![sample.options("--format safetensors"); 3], 0, tensors::open_with) {
            assert_says(opened, &[&format!("part-0{at}")]);
        }
    }
}

#[test]
fn windows_are_those_of_one_reader() {
    let sample = folder([gzip(table(0..500)), table(500..600).into_bytes()]);
    let (options, window_rows) = (sample.options("--weight weight"), 128);
    let in_order = |data: Source| {
        let plain: Vec<_> = data.own_windows(window_rows).map(Result::unwrap).collect();
        let mixed = Mixed::new(data, window_rows, 5).unwrap();
        plain.into_iter().chain((0..5).map(move |index| mixed.window(2, index).unwrap()))
    };
    let backwards = |window: Dataset| Vec::from_iter(all_rows(&window).into_iter().rev());
    let expected: Vec<_> = in_order(BY_DATA(&options).unwrap().train).map(backwards).collect();
    let fetched = on_ranks(vec![options; 5], 0, |options| {
        let peers = options.read.peers.as_ref().unwrap();
        let all_gather = &|own: Vec<u8>| peers.all_gather(&own);
        let fetch = |own| {
            // Rows this large travel a few at a time.
            let window = Scattered::new(own, peers.rank(), 1 << 20, all_gather).unwrap();
            all_rows(&window.fetch(&Vec::from_iter((0..window.targets.len()).rev()), all_gather).unwrap())
        };
        Vec::from_iter(in_order(BY_DATA(options).unwrap().train).map(fetch))
    });
    assert!(fetched.iter().all(|windows| *windows == expected));
}
