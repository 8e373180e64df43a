//! Works on several clips at once, which keeps cores busier than sharing each product does.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use wgc_driver::Result;

/// Each holds one window's activations, so more would cost memory. The remaining cores share their products.
const MAX_WORKERS: usize = 4;

/// `work` on each index below `count`, in order.
pub(crate) fn map<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let cores = rayon::current_num_threads();
    let workers = count.clamp(1, cores.min(MAX_WORKERS));
    let pool = |threads| ThreadPoolBuilder::new().num_threads(threads).build().expect("the system can start threads");
    let shares: Vec<ThreadPool> = (0..workers).map(|worker| pool((cores + worker) / workers)).collect();
    // A rayon thread that waits for a pool takes up another clip meanwhile. One that waits for a thread does not.
    let run = |index| {
        let share = &shares[rayon::current_thread_index().unwrap_or(0)];
        let joined = std::thread::scope(|scope| scope.spawn(|| share.install(|| work(index))).join());
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    pool(workers).install(|| (0..count).into_par_iter().with_max_len(1).map(run).collect())
}
