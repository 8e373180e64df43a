//! The named checks that make a verdict. Each question has a file with its limits, and so has `--run`.

pub(crate) mod accuracy;
pub(crate) mod evidence;
pub(crate) mod faithfulness;
pub(crate) mod runtime;

use std::fmt;

use serde::Serialize;

/// What a check helps to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Was it compiled faithfully?
    Faithfulness,
    /// Does it transcribe as well as the reference?
    Accuracy,
    /// Was there enough speech to tell?
    Evidence,
}

/// One figure, held to one limit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// Such as `word_errors`. `docs/verify.md` lists them.
    pub name: &'static str,
    /// What it helps to answer.
    pub question: Question,
    /// What was measured.
    pub figure: f64,
    /// The largest figure that passes or, for `speech` and `held_out`, the smallest.
    pub limit: f64,
    /// Both in words, with their units.
    pub detail: String,
    /// Whether there is no fault.
    pub passed: bool,
    /// What is wrong.
    pub fault: Option<Fault>,
}

/// Why a check fails.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// For a program.
    pub kind: FaultKind,
    /// For a person: the cause, and what to do.
    pub message: String,
}

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FaultKind {
    Overflow,
    WrongWeights,
    WrongFilters,
    WrongTokens,
    WrongGraph,
    FilesDiffer,
    Loops,
    NeverEnds,
    StopsEarly,
    Empty,
    MoreWordErrors,
    Diverges,
    LostTimestamps,
    MovedWordTimes,
    SpeechCutOff,
    NoSpeech,
    NoWords,
    NoTranscripts,
    TextsDoNotFit,
    CalibrationSpeech,
    RuntimeFailed,
    RuntimeHung,
    FilesNotUsed,
}

impl Check {
    /// A check that fails if the figure is past the limit, or is no number.
    fn at_most(
        name: &'static str,
        question: Question,
        [figure, limit]: [f64; 2],
        detail: String,
        fault: (FaultKind, String),
    ) -> Self {
        Self::new(name, question, [figure, limit], detail, Some(fault).filter(|_| figure > limit || figure.is_nan()))
    }

    fn new(
        name: &'static str,
        question: Question,
        [figure, limit]: [f64; 2],
        detail: String,
        fault: Option<(FaultKind, String)>,
    ) -> Self {
        let fault = fault.map(|(kind, message)| Fault { kind, message });
        Self { name, question, figure, limit, detail, passed: fault.is_none(), fault }
    }
}

impl Question {
    /// All three, in order.
    pub const ALL: [Self; 3] = [Self::Faithfulness, Self::Accuracy, Self::Evidence];
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Faithfulness => "Was it compiled faithfully?",
            Self::Accuracy => "Does it transcribe as well?",
            Self::Evidence => "Was there enough speech to tell?",
        })
    }
}
