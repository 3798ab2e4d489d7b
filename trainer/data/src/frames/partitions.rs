//! The columns that Hive, Spark and pandas keep in the names of folders, as in `day=2025-12-31/part-0.parquet`.

use std::path::Path;

use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Partition {
    pub column: String,
    pub value: Option<String>,
}

/// Those of the folders between `root` and `file`.
pub fn of(root: &Path, file: &Path) -> Vec<Partition> {
    let folders = file.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten();
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let partition = |name: &str| {
        let (column, value) = name.split_once('=')?;
        Some(Partition { column: decoded(column), value: (value != NULL).then(|| decoded(value)) })
    };
    folders.filter_map(|folder| partition(&folder.to_string_lossy())).collect()
}
