//! Works on several clips at once, which keeps cores busier than sharing each product does.

use std::sync::atomic::{AtomicUsize, Ordering};

use wgc_driver::{Error, Result};

/// Each holds one window's activations, so more would cost memory. The remaining cores share their products.
const MAX_WORKERS: usize = 4;

/// `work` on each index below `count`, in order. The error is that of the earliest index.
pub(crate) fn map<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let cores = rayon::current_num_threads();
    let (workers, next) = (count.clamp(1, cores.min(MAX_WORKERS)), AtomicUsize::new(0));
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&index| index < count);
        let stop = |_: &Error| next.store(count, Ordering::Relaxed);
        turns.map(|index| (index, work(index).inspect_err(stop))).collect::<Vec<_>>()
    };
    // With a pool of its own, a worker that waits for a product never starts on another clip.
    let worker = |share: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads((cores + share) / workers).build();
        pool.expect("the system can start threads").install(take_turns)
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|share| scope.spawn(move || worker(share))).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
