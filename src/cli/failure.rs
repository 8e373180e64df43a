use std::fmt;

use crate::{Error, ErrorKind};

/// Why a command ends without success.
pub(super) enum Failure {
    Input(String),
    Usage(String),
    /// A check failed, and the result says so.
    Reported,
    Interrupted,
    /// It was interrupted, and has reported what it had done by then.
    Incomplete,
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Input(_) | Self::Reported => 1,
            Self::Usage(_) => 2,
            Self::Interrupted | Self::Incomplete => 130,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Settings => Self::Usage(error.to_string()),
            ErrorKind::Interrupted => Self::Interrupted,
            _ => Self::Input(error.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(message) | Self::Usage(message) => f.write_str(message),
            Self::Reported => f.write_str("a check failed"),
            Self::Incomplete => f.write_str("interrupted; the rows are those that were done"),
            Self::Interrupted => Error::Interrupted.fmt(f),
        }
    }
}
