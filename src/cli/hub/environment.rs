//! The variables and the saved token that the Hub's own tools honour.

use std::env;
use std::path::PathBuf;

use wgc_codecs::huggingface::read_text;

use super::error::Cause;

pub(super) struct Environment {
    /// The Hub's address, with no slash at the end.
    pub(super) endpoint: String,
    pub(super) cache: PathBuf,
    pub(super) offline: bool,
    pub(super) token: Option<Token>,
}

#[derive(Clone)]
pub(super) struct Token {
    pub(super) secret: String,
    /// The variable or file that held it.
    pub(super) origin: String,
}

impl Environment {
    pub(super) fn read() -> Result<Self, Cause> {
        let user_cache = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(user_cache()?.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).or(in_home("hub"));
        let offline = text("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Ok(Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: cache
                .ok_or_else(|| Cause::Environment("there is no home folder for the cache. Set HF_HOME".into()))?,
            offline: matches!(offline.as_str(), "1" | "on" | "true" | "yes"),
            token: token(path("HF_TOKEN_PATH").or(in_home("token")))?,
        })
    }
}

fn token(file: Option<PathBuf>) -> Result<Option<Token>, Cause> {
    let (secret, origin) = match (text("HF_TOKEN"), file.filter(|file| file.is_file())) {
        (Some(secret), _) => (secret, "HF_TOKEN".into()),
        (None, Some(file)) => {
            let saved = read_text(&file).map_err(|error| Cause::Environment(error.to_string()))?;
            (saved.trim().to_owned(), file.display().to_string())
        }
        (None, None) => return Ok(None),
    };
    if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Cause::Environment(format!("{origin} holds more than a token. Leave only the token in it")));
    }
    Ok((!secret.is_empty()).then_some(Token { secret, origin }))
}

fn text(variable: &str) -> Option<String> {
    Some(env::var(variable).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A leading `~` is expanded, as the Python tools do: Dockerfiles and `.env` files leave it in.
fn path(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest))).unwrap_or(path))
}
