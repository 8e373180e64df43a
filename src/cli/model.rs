//! From MODEL as it was typed to a checkpoint and its NAME.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::arguments::ModelArguments;
use super::console::Console;
use super::failure::{Failure, Outcome};
use super::plugins::Plugins;
use crate::whisper::Provenance;
use crate::{Checkpoint, Error, Job};

/// The name of a model card.
pub(super) const CARD: &str = "README.md";
const NO_SUCH_PATH: &str = "no such file or folder";
const WEIGHT_EXTENSIONS: [&str; 9] = ["gguf", "npz", "safetensors", "pt", "pth", "bin", "ckpt", "onnx", "ggml"];

pub(super) struct OpenedModel {
    pub checkpoint: Checkpoint,
    pub identity: Identity,
    /// If the input is a ggml file, its name without the extension.
    ggml_stem: Option<String>,
    /// Where its own model card would be.
    pub card: PathBuf,
}

impl OpenedModel {
    /// Gives the jobs' files this model's name. Those that are named after a ggml file follow the one that was read.
    pub fn name_outputs(&self, jobs: &mut [Job]) {
        for Job { settings, .. } in jobs {
            (settings.name, settings.model_stem) = (self.identity.name.clone(), self.ggml_stem.clone());
        }
    }
}

/// The fields that every command's JSON starts with.
#[derive(Serialize)]
pub(super) struct Identity {
    pub version: &'static str,
    pub model: String,
    pub name: String,
    pub repository: Option<String>,
    pub commit: Option<String>,
    pub adapter: Option<Adapter>,
}

/// An adapter that was merged.
#[derive(Serialize)]
pub(super) struct Adapter {
    config: String,
    /// `None` if the base was saved in the same file.
    pub base: Option<String>,
}

impl std::fmt::Display for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the adapter of {} onto {}", self.config, self.base.as_deref().unwrap_or("the weights saved with it"))
    }
}

/// Where a model lies on this machine.
struct Place {
    path: PathBuf,
    card: PathBuf,
    /// Its repository and commit, if it came from the Hub.
    snapshot: Option<(String, String)>,
}

pub(super) fn open(arguments: &ModelArguments, plugins: &Plugins, console: &mut Console) -> Outcome<OpenedModel> {
    let (typed, quiet) = (arguments.typed(), console.quiet);
    let place = locate(arguments, quiet)?;
    let mut base_used = None;
    let mut find_base = |named: Option<&str>| {
        let base =
            arguments.base.as_deref().or(named.map(Path::new)).ok_or("its config names none. Give it with --base")?;
        base_used = Some(base.to_string_lossy().into_owned());
        let remedy = if arguments.base.is_some() { "" } else { ". Give the base model with --base" };
        Ok(locate(&ModelArguments::of(base.into()), quiet).map_err(|failure| format!("{failure}{remedy}"))?.path)
    };
    let checkpoint = match plugins.frontends.iter().find_map(|frontend| frontend.open(&place.path).transpose()) {
        Some(opened) => opened?,
        None => wgc_frontends::open(&place.path, &mut find_base).map_err(Error::from)?,
    };

    checkpoint.provenance().warnings.iter().for_each(|warning| console.warn(warning));
    if arguments.base.is_some() && base_used.is_none() {
        console.warn("--base is ignored, since the model is not an adapter");
    }
    if arguments.revision.is_some() && place.snapshot.is_none() {
        console.warn("--revision is ignored, since the model is a local path");
    }
    let provenance = checkpoint.provenance();
    let ggml_file =
        provenance.weight_files.first().filter(|_| provenance.container == "ggml" && arguments.name.is_none());
    let ggml_stem = ggml_file.and_then(|file| file.file_stem()).map(|stem| stem.to_string_lossy().into());
    let name = arguments.name.clone().unwrap_or_else(|| name_of(&named_after(&typed, provenance)));
    let (repository, commit) = place.snapshot.unzip();
    let config = provenance.side_file("adapter_config.json");
    let adapter = config.map(|config| Adapter { config: config.to_string_lossy().into(), base: base_used });
    let identity = Identity {
        version: wgc_driver::VERSION,
        model: typed.to_string_lossy().into(),
        name,
        repository,
        commit,
        adapter,
    };
    Ok(OpenedModel { checkpoint, identity, ggml_stem, card: place.card })
}

/// A path that exists wins over a name on the Hub.
fn locate(arguments: &ModelArguments, quiet: bool) -> Outcome<Place> {
    let (typed, subfolder) = (arguments.typed(), arguments.subfolder.as_deref());
    if typed.symlink_metadata().is_ok() {
        // A card beside a lone file may be about anything.
        let card = typed.join(CARD);
        return Ok(Place { path: subfolder.map_or(typed.clone(), |inner| typed.join(inner)), card, snapshot: None });
    }
    #[cfg(feature = "hub")]
    if let Some(model) = typed.to_str().filter(|model| wgc_hub::is_model_name(model)) {
        let request = wgc_hub::Request {
            model,
            revision: arguments.revision.as_deref(),
            subfolder,
            wants_card: arguments.wants_card,
        };
        let fetched = wgc_hub::fetch(&request, &mut super::hub::Progress::new(quiet));
        let snapshot = fetched.map_err(|error| match error.to_string() {
            message if !model.contains('/') || message.contains(NO_SUCH_PATH) => Failure::Input(message),
            message => {
                Failure::Input(format!("{message}. It was taken for a Hub id, since there is {NO_SUCH_PATH} here"))
            }
        })?;
        return Ok(Place {
            path: snapshot.folder,
            card: snapshot.card,
            snapshot: Some((snapshot.repository, snapshot.commit)),
        });
    }
    #[cfg(not(feature = "hub"))]
    let _ = quiet;
    Err(Failure::Input(format!(
        "{}: {NO_SUCH_PATH}. MODEL is a path, a Hub id such as openai/whisper-small, or a stock name such as small",
        typed.display()
    )))
}

/// What to name a model after: mostly what was typed, but a runtime's file may not bear the model's name alone.
fn named_after(typed: &Path, provenance: &Provenance) -> PathBuf {
    let is_mlxs = provenance.container == "mlx" && typed.file_stem().is_some_and(|stem| stem == "weights");
    let sherpas = provenance.side_files.iter().find_map(|file| file.to_str()?.strip_suffix("-tokens.txt"));
    let other = sherpas.map(Path::new).or(typed.parent().filter(|_| is_mlxs));
    other.filter(|_| typed.is_file()).unwrap_or(typed).into()
}

/// The NAME that a path or a Hub id gives. Links are not followed: in the Hub's cache they lead to hashes.
fn name_of(typed: &Path) -> String {
    // `.` and `..` have no name until they are resolved.
    let last_part = |path: &Path| {
        let resolved =
            if path.file_name().is_some() { Ok(path.into()) } else { Path::new(".").join(path).canonicalize() };
        resolved.ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned())).unwrap_or("model".into())
    };
    let mut name = last_part(typed);
    if typed.is_file() {
        let generic = [
            "model",
            "pytorch_model",
            "adapter_model",
            "encoder_model",
            "decoder_model",
            "decoder_model_merged",
            "decoder_with_past_model",
            "cross_kv",
            "decoder_step",
        ];
        let first_word = name.split('.').next().unwrap_or_default();
        let is_shard = |rest: &str| rest.strip_prefix('-').is_some_and(|rest| rest.contains("-of-"));
        // ONNX Runtime's quantizers add to a name.
        let is_quantized = |rest: &str| ["_quantized", "_int8", "_uint8", "_q4", "_q4f16"].contains(&rest);
        let mut rests = generic.iter().filter_map(|word| first_word.strip_prefix(word));
        if rests.any(|rest| rest.is_empty() || is_shard(rest) || is_quantized(rest)) {
            let folder = typed.parent().unwrap_or(typed);
            name = last_part(folder.parent().filter(|_| folder.ends_with("onnx")).unwrap_or(folder));
        } else if let Some((stem, extension)) = name.rsplit_once('.')
            && !stem.is_empty()
            && WEIGHT_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
        {
            name = stem.into();
        }
    }
    let short = ["whisper-", "ggml-"].iter().find_map(|prefix| name.strip_prefix(prefix));
    short.filter(|short| !short.is_empty()).unwrap_or(&name).into()
}
