//! Tries again after a failure that may pass, waiting as long as the Python tools do.

use std::thread;
use std::time::Duration;

use crate::Observer;
use crate::error::{Cause, Retryability};

const WAITS_IN_SECONDS: [u64; 5] = [1, 2, 4, 8, 8];
/// The Hub counts requests over five minutes. A server that wants a longer wait is not asked again.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Runs `attempt` until it succeeds, fails for good, or has failed too often in a row.
pub(crate) fn retry<T>(
    observer: &mut dyn Observer,
    mut attempt: impl FnMut(&mut dyn Observer) -> Result<T, Cause>,
) -> Result<T, Cause> {
    let mut failures = 0;
    loop {
        let cause = match attempt(observer) {
            Ok(result) => return Ok(result),
            Err(cause) => cause,
        };
        let Some(wait) = wait(cause.retryability(), failures) else { return Err(cause) };
        let what = match &cause {
            Cause::Unreachable { reason, .. } | Cause::Cut { reason, .. } => {
                format!("a request to the Hub failed ({reason})")
            }
            _ => "the Hub has had too many requests from you (HTTP 429)".into(),
        };
        observer.warn(&format!("{what}. Trying again in {} s", wait.as_secs()));
        thread::sleep(wait);
        failures += 1;
    }
}

fn wait(retryability: Retryability, earlier_failures: usize) -> Option<Duration> {
    let Retryability::Transient(asked) = retryability else { return None };
    let usual = Duration::from_secs(*WAITS_IN_SECONDS.get(earlier_failures)?);
    Some(asked.unwrap_or(usual)).filter(|&wait| wait <= LONGEST_WAIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_and_end_unless_the_server_names_one() {
        let waits = |retryability| {
            (0..).map_while(|failures| Some(wait(retryability, failures)?.as_secs())).collect::<Vec<_>>()
        };
        let asking = |seconds| Retryability::Transient(Some(Duration::from_secs(seconds)));
        assert_eq!(waits(Retryability::Transient(None)), [1, 2, 4, 8, 8]);
        assert_eq!(waits(asking(30)), [30; 5]);
        assert_eq!([waits(asking(3600)), waits(Retryability::Permanent)], [[0_u64; 0]; 2]);
    }
}
