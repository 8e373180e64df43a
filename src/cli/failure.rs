use std::fmt;

use super::plugins::Plugins;
use crate::{Checkpoint, Error, ErrorKind, Planned, Settings, Target};

/// Why a command ends without success.
pub(super) enum Failure {
    Input(String),
    Usage(String),
    /// The library failed, for another reason than the others here.
    Other(ErrorKind, String),
    /// One consumer cannot run this model.
    Unsuited(String, Box<Checkpoint>),
    /// A check failed, and the result says so.
    Reported,
    Interrupted,
    /// It was interrupted, and has reported what it had done by then.
    Incomplete,
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    /// Ends a consumer's refusal with the targets that take the model, which are found by trying each.
    pub fn with_advice(self, plugins: &Plugins) -> Self {
        let Self::Unsuited(message, model) = &self else { return self };
        let takes = |target: &&dyn Target| {
            let plan = Planned::new(model, *target, &Settings::new("model")).map(|planned| planned.plan);
            plan.is_ok_and(|plan| plan.program.is_some() && plan.companion.is_none())
        };
        let option =
            |target: &dyn Target| match plugins.formats_with(|other| other.consumer() == target.consumer()).len() {
                1 => format!("--for {}", target.consumer()),
                _ => format!("-o {}", target.format()),
            };
        match Vec::from_iter(plugins.targets().filter(takes).map(option)).join(", ") {
            options if options.is_empty() => self,
            options => Self::Other(ErrorKind::Refusal, format!("{message}. These take it: {options}")),
        }
    }

    /// What `--json` calls it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Usage(_) => "usage",
            Self::Other(ErrorKind::Refusal, _) | Self::Unsuited(..) => "refusal",
            Self::Other(ErrorKind::Write, _) => "write",
            Self::Other(ErrorKind::Bug, _) => "bug",
            Self::Input(_) | Self::Other(..) | Self::Reported => "bad_input",
            Self::Interrupted | Self::Incomplete => "interrupted",
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Input(_) | Self::Other(..) | Self::Unsuited(..) | Self::Reported => 1,
            Self::Usage(_) => 2,
            Self::Interrupted | Self::Incomplete => 130,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if let Error::Unsuited { model, .. } = &error {
            return Self::Unsuited(error.to_string(), model.clone());
        }
        match error.kind() {
            ErrorKind::Settings => Self::Usage(error.to_string()),
            ErrorKind::Interrupted => Self::Interrupted,
            kind => Self::Other(kind, error.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(message) | Self::Usage(message) | Self::Other(_, message) | Self::Unsuited(message, _) => {
                f.write_str(message)
            }
            Self::Reported => f.write_str("a check failed"),
            Self::Incomplete => f.write_str("interrupted; the rows are those that were done"),
            Self::Interrupted => Error::Interrupted.fmt(f),
        }
    }
}
