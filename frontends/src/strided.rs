//! Tensors whose elements are not in row-major order: PyTorch's views, and ONNX's transposed matrices.
//!
//! A block of rows is scattered over the file in slivers, and a read for each would take longer than all else. So a
//! band of several blocks is fetched at once, and the latest bands are kept for whichever thread needs them next.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use wgc_ir::{Leaf, LeafError};

use crate::error::Result;
use crate::limits;
use crate::stored::{Entry, Run};

const BAND_ELEMENTS: usize = 1 << 19;
/// The memory that the bands of one model may take, in elements.
const KEPT_ELEMENTS: usize = 16 * BAND_ELEMENTS;
/// Rows that are gathered together, so that each cache line of a transposed band is visited once.
const TILE_ROWS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    /// In elements.
    pub(crate) stride: usize,
}

pub(crate) fn row_major(shape: &[usize]) -> Vec<Axis> {
    let stride = |axis: usize| shape[axis + 1..].iter().fold(1_usize, |stride, &len| stride.saturating_mul(len));
    shape.iter().enumerate().map(|(axis, &len)| Axis { len, stride: stride(axis) }).collect()
}

/// How many stored elements lie between the first of a view and its last, both included.
pub(crate) fn extent(axes: &[Axis]) -> usize {
    if axes.iter().any(|axis| axis.len == 0) {
        return 0;
    }
    axes.iter().fold(1, |extent: usize, axis| extent.saturating_add((axis.len - 1).saturating_mul(axis.stride)))
}

/// Makes the views of one model, which share their memory for bands.
#[derive(Default)]
pub(crate) struct Views {
    made: AtomicUsize,
    /// The most recently used is last.
    bands: Mutex<VecDeque<Band>>,
}

struct Band {
    /// The view's number and the band's.
    key: (usize, usize),
    /// The elements that its memory can hold.
    room: usize,
    slot: Slot,
}

type Elements = Arc<Vec<f32>>;
/// Empty until the band has been fetched.
type Slot = Arc<Mutex<Elements>>;

impl Views {
    /// The tensor that starts where `run` does. The caller has checked that `run` holds its whole extent.
    pub(crate) fn tensor(self: &Arc<Self>, run: Run, name: &str, axes: &[Axis]) -> Result<Entry> {
        let shape: Vec<usize> = axes.iter().map(|axis| axis.len).collect();
        let count = match limits::element_count(&shape) {
            Ok(count) => count,
            Err(excess) => return Ok(Err(excess)),
        };
        if count == 0 || axes.iter().zip(row_major(&shape)).all(|(axis, dense)| axis.len == 1 || *axis == dense) {
            return run.tensor(name, &shape);
        }
        if count > extent(axes) {
            return Ok(Err("it is a view that repeats its elements".into()));
        }
        // An odd count keeps the columns of a transposed band out of each other's cache sets.
        let band_rows = (BAND_ELEMENTS / (count / shape[0])).saturating_sub(1) | 1;
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let view = View { run: run.clone(), axes: axes.into(), band_rows, number, views: self.clone() };
        Ok(Ok(run.stored(name, &shape, view)))
    }

    /// A band's `len` elements, which `fetch` fills in unless they have been kept.
    fn band(
        &self,
        key: (usize, usize),
        len: usize,
        fetch: impl FnOnce(&mut [f32]) -> io::Result<()>,
    ) -> io::Result<Elements> {
        let (slot, evicted) = self.reserve(key, len);
        // Only the threads that need this band wait for it.
        let mut elements = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if elements.is_empty() {
            // Fresh memory costs a page fault for every thousand elements, which is more than reading them.
            let unshared = |slot| Arc::into_inner(Mutex::into_inner(Arc::into_inner(slot)?).ok()?);
            let mut fetched = evicted.and_then(unshared).unwrap_or_default();
            fetched.reserve_exact(len.max(BAND_ELEMENTS).saturating_sub(fetched.len()));
            fetched.resize(len, 0.0);
            fetch(&mut fetched)?;
            *elements = Arc::new(fetched);
        }
        Ok(elements.clone())
    }

    /// The place of a band, now the most recently used, and that of one which had to make room for it.
    fn reserve(&self, key: (usize, usize), len: usize) -> (Slot, Option<Slot>) {
        let mut bands = self.bands.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = bands.iter().position(|band| band.key == key).and_then(|index| bands.remove(index));
        let band = kept.unwrap_or_else(|| Band { key, room: len.max(BAND_ELEMENTS), slot: Slot::default() });
        let mut evicted = None;
        while !bands.is_empty() && bands.iter().chain([&band]).map(|band| band.room).sum::<usize>() > KEPT_ELEMENTS {
            evicted = bands.pop_front().map(|band| band.slot);
        }
        (bands.push_back_mut(band).slot.clone(), evicted)
    }
}

struct View {
    run: Run,
    axes: Vec<Axis>,
    band_rows: usize,
    number: usize,
    views: Arc<Views>,
}

impl View {
    /// The elements of a band, in the file's order but without the widest gaps, and the axes that they then have.
    fn band(&self, index: usize) -> io::Result<(Elements, Vec<Axis>)> {
        let first_row = index * self.band_rows;
        let mut axes = self.axes.clone();
        axes[0].len = self.band_rows.min(axes[0].len - first_row);
        let whole = extent(&axes);
        let (mut piece_len, mut step) = (whole, 0);
        if let Some(outer) = axes.iter_mut().filter(|axis| axis.len > 1).max_by_key(|axis| axis.stride) {
            let inner = whole - (outer.len - 1) * outer.stride;
            if inner < outer.stride {
                (piece_len, step, outer.stride) = (inner, outer.stride, inner);
            }
        }
        let start = first_row * self.axes[0].stride;
        let elements = self.views.band((self.number, index), extent(&axes), |band| {
            self.run.read(band.chunks_mut(piece_len).enumerate().map(|(piece, out)| (start + piece * step, out)))
        })?;
        Ok((elements, axes))
    }
}

impl Leaf for View {
    fn read_rows(&self, rows: Range<usize>, mut out: &mut [f32]) -> Result<(), LeafError> {
        let width = out.len() / rows.len();
        for index in rows.start / self.band_rows..rows.end.div_ceil(self.band_rows) {
            let (elements, axes) = self.band(index)?;
            let first = index * self.band_rows;
            let wanted = rows.start.max(first) - first..rows.end.min(first + self.band_rows) - first;
            let columns = axes[1..].iter().fold(vec![0], |outer: Vec<usize>, axis| {
                outer.iter().flat_map(|base| (0..axis.len).map(move |step| base + step * axis.stride)).collect()
            });
            let part;
            (part, out) = out.split_at_mut(wanted.len() * width);
            gather(&elements[wanted.start * axes[0].stride..], axes[0].stride, &columns, part);
        }
        Ok(())
    }
}

/// Row `r` of `out` takes the elements at `r * row_stride` plus each of `columns`.
fn gather(elements: &[f32], row_stride: usize, columns: &[usize], out: &mut [f32]) {
    const TILE_COLUMNS: usize = 64;
    for (tile, out) in out.chunks_mut(TILE_ROWS * columns.len()).enumerate() {
        for (start, strip) in (0..).step_by(TILE_COLUMNS).zip(columns.chunks(TILE_COLUMNS)) {
            for (row, out) in (tile * TILE_ROWS..).zip(out.chunks_mut(columns.len())) {
                let elements = &elements[row * row_stride..];
                out[start..].iter_mut().zip(strip).for_each(|(out, &column)| *out = elements[column]);
            }
        }
    }
}
