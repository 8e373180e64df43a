//! One Parquet file of a data set. Its names and texts are read at once, and a row's audio only when it is needed.

mod column;
mod large_page;
mod pages;
mod schema;
mod snappy;
mod stream;
mod thrift;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};

use self::column::Column;
use self::schema::Leaves;
use self::thrift::Fields;
use crate::Error;
use crate::columns::Texts;

const MAX_FOOTER_BYTES: usize = 16 << 20;
/// The crate recurses into nested fields, and all of them may be nested.
const MAX_SCHEMA_FIELDS: u64 = 1_000;
/// The id of the footer's list of those fields.
const SCHEMA: usize = 2;
const MAX_ROWS: i64 = 2_000_000;
/// For the names and texts of a split, which are all in memory. It takes about a million rows.
const MAX_LISTED_BYTES: usize = 256 << 20;

pub(crate) struct Shard {
    path: PathBuf,
    footer: ParquetMetaData,
    leaves: Leaves,
}

/// One row. A string that is null or has no column is empty.
pub(crate) struct Record {
    /// From 1, in the file.
    pub number: usize,
    pub name: String,
    pub text: String,
    pub split: String,
    pub audio: Option<Embedded>,
}

/// The memory that kept rows take. A small file can repeat one long text a million times.
#[derive(Default)]
pub(crate) struct ListedBytes(usize);

impl ListedBytes {
    /// `overhead` is what keeping a row takes beside its strings.
    pub fn add(&mut self, path: &Path, record: &Record, overhead: usize) -> Result<(), Error> {
        self.0 += record.name.len() + record.text.len() + overhead;
        if self.0 <= MAX_LISTED_BYTES {
            return Ok(());
        }
        let limit = MAX_LISTED_BYTES >> 20;
        Err(Error::new(path, format!("the rows' names and texts are over the limit of {limit} MiB. Give fewer rows")))
    }
}

/// Where a row's audio is.
#[derive(Debug, Clone)]
pub(crate) struct Embedded {
    chunk: Arc<AudioChunk>,
    /// From 0, in its row group.
    row: usize,
}

/// The audio of one row group.
#[derive(Debug)]
struct AudioChunk {
    path: PathBuf,
    column: ColumnChunkMetaData,
    rows_before: usize,
}

impl Shard {
    /// Reads the footer.
    pub fn open(path: &Path, texts: Texts) -> Result<Self, Error> {
        let file = File::open(path).map_err(|error| Error::unreadable(path, error))?;
        if file.get_bytes(0, 23).is_ok_and(|head| head == "version https://git-lfs") {
            return Err(Error::lfs_pointer(path));
        }
        let footer = explained(path, || read_footer(&file))?;
        let leaves =
            Leaves::of(footer.file_metadata().schema_descr(), texts).map_err(|cause| Error::new(path, cause))?;
        let rows = footer.row_groups().iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows().max(0)));
        if rows > MAX_ROWS && (leaves.audio.is_some() || leaves.name.is_some()) {
            return Err(Error::new(path, format!("it claims {rows} rows, over the limit of {MAX_ROWS}. Split it")));
        }
        Ok(Self { path: path.to_owned(), footer, leaves })
    }

    pub fn has_audio(&self) -> bool {
        self.leaves.audio.is_some()
    }

    pub fn has_names(&self) -> bool {
        self.leaves.name.is_some()
    }

    pub fn has_texts(&self) -> bool {
        self.leaves.text.is_some()
    }

    pub fn has_splits(&self) -> bool {
        self.leaves.split.is_some()
    }

    /// For a message about a column that is lacking.
    pub fn column_names(&self) -> String {
        let columns = self.footer.file_metadata().schema().get_fields();
        columns.iter().map(|column| column.name()).collect::<Vec<_>>().join(", ")
    }

    /// Shows `visit` every row, in order.
    pub fn for_each(&self, mut visit: impl FnMut(Record) -> Result<(), Error>) -> Result<(), Error> {
        let mut rows_before = 0;
        for group in self.footer.row_groups().iter().filter(|group| group.num_rows() != 0) {
            let rows = explained(&self.path, || self.count_rows(group))?;
            let chunk = |leaf| AudioChunk { path: self.path.clone(), column: group.column(leaf).clone(), rows_before };
            let chunk = self.leaves.audio.map(chunk).map(Arc::new);
            let open = |leaf: Option<usize>| {
                let column = |leaf| Column::open(&self.path, group.column(leaf));
                explained(&self.path, || leaf.map(column).transpose())
            };
            let mut columns = [open(self.leaves.name)?, open(self.leaves.text)?, open(self.leaves.split)?];
            for row in 0..rows {
                let [name, text, split] =
                    columns.each_mut().map(|column| explained(&self.path, || next_string(column)));
                let audio = chunk.clone().map(|chunk| Embedded { chunk, row });
                visit(Record { number: rows_before + row + 1, name: name?, text: text?, split: split?, audio })?;
            }
            rows_before += rows;
        }
        Ok(())
    }

    fn count_rows(&self, group: &RowGroupMetaData) -> Result<usize, ParquetError> {
        let Leaves { audio, name, text, split } = self.leaves;
        if [audio, name, text, split].iter().flatten().any(|&leaf| group.column(leaf).num_values() != group.num_rows())
        {
            return Err(ParquetError::General("its columns have different numbers of rows".into()));
        }
        Ok(group.num_rows().try_into()?)
    }
}

impl Embedded {
    pub fn path(&self) -> &Path {
        &self.chunk.path
    }

    /// From 1, in the file.
    pub fn number(&self) -> usize {
        self.chunk.rows_before + self.row + 1
    }

    /// The recording's bytes, unless the row has none.
    pub fn read(&self) -> Result<Option<Vec<u8>>, Error> {
        explained(self.path(), || Column::value_at(self.path(), &self.chunk.column, self.row))
    }
}

fn read_footer(file: &File) -> Result<ParquetMetaData, ParquetError> {
    let tail = file.get_bytes(Length::len(file).saturating_sub(FOOTER_SIZE as u64), FOOTER_SIZE).ok();
    let tail = tail.and_then(|tail| FooterTail::try_from(&tail[..]).ok());
    let tail =
        tail.ok_or_else(|| ParquetError::General("it has no footer, so it is cut short or is no Parquet".into()))?;
    if tail.metadata_length() > MAX_FOOTER_BYTES {
        return Err(refusal(too_large("its footer", tail.metadata_length() as u64, MAX_FOOTER_BYTES as u64)).into());
    }
    if tail.is_encrypted_footer() {
        return Err(refusal("it is encrypted".into()).into());
    }
    let start = Length::len(file).saturating_sub((FOOTER_SIZE + tail.metadata_length()) as u64);
    let claims = Fields::read(&mut file.get_read(start)?.take(tail.metadata_length() as u64))?;
    if let Some(fields) = claims.numbers[SCHEMA].filter(|&fields| fields > MAX_SCHEMA_FIELDS) {
        let cause =
            format!("its schema has {fields} fields, over the limit of {MAX_SCHEMA_FIELDS}. Keep fewer columns");
        return Err(io::Error::new(ErrorKind::Unsupported, cause).into());
    }
    // The statistics of an audio column may be whole recordings.
    let options = ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(file)
}

fn next_string(column: &mut Option<Column>) -> Result<String, ParquetError> {
    let Some(value) = column.as_mut().map(Column::next_value).transpose()?.flatten() else { return Ok(String::new()) };
    Ok(value.as_utf8()?.trim().to_owned())
}

fn too_large(what: &str, size: u64, limit: u64) -> String {
    format!("{what} claims {} MiB, over the limit of {} MiB", size.div_ceil(1 << 20), limit >> 20)
}

/// For a file that may be sound, and that wgc does not take.
fn refusal(cause: String) -> io::Error {
    let advice = "Write it again with PyArrow's `write_table(table, path, row_group_size=100)`";
    io::Error::new(ErrorKind::Unsupported, format!("{cause}. {advice}"))
}

/// Runs a call into the `parquet` crate, and puts its failure in the user's terms.
fn explained<T>(path: &Path, call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, Error> {
    call().map_err(|error| {
        let cause = match error {
            ParquetError::External(cause) => match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(ErrorKind::Unsupported) => return Error::new(path, cause),
                _ => cause.to_string(),
            },
            ParquetError::General(cause) | ParquetError::EOF(cause) => cause,
            other => other.to_string(),
        };
        Error::new(path, format!("this Parquet file is damaged ({cause}). Copy or download it again"))
    })
}
