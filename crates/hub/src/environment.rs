//! The variables and the saved token that the Hub's own tools honour.

use std::env;
use std::path::PathBuf;

use wgc_codecs::huggingface::read_text;

use crate::error::Cause;

pub(crate) struct Environment {
    /// The Hub's address, with no slash at the end.
    pub(crate) endpoint: String,
    pub(crate) cache: PathBuf,
    /// The variable that forbids the network, if one does.
    pub(crate) offline: Option<&'static str>,
    pub(crate) token: Option<Token>,
    pub(crate) withholds_token: bool,
}

#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) secret: String,
    /// The variable or file that held it.
    pub(crate) origin: String,
}

impl Environment {
    pub(crate) fn read() -> Result<Self, Cause> {
        let user_cache = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(user_cache()?.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).or(in_home("hub"));
        let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|variable| text(variable).is_some());
        let withholds_token = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        Ok(Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: cache
                .ok_or_else(|| Cause::Environment("there is no home folder for the cache. Set HF_HOME".into()))?,
            offline: offline.filter(|variable| is_on(variable)),
            token: if withholds_token { None } else { token(path("HF_TOKEN_PATH").or(in_home("token")))? },
            withholds_token,
        })
    }
}

fn token(file: Option<PathBuf>) -> Result<Option<Token>, Cause> {
    let given = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"].into_iter().find_map(|name| Some((text(name)?, name.into())));
    let (secret, origin) = match (given, file.filter(|file| file.is_file())) {
        (Some(given), _) => given,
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

fn is_on(variable: &str) -> bool {
    text(variable).is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "on" | "true" | "yes"))
}

pub(crate) fn text(variable: &str) -> Option<String> {
    Some(env::var(variable).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `$VAR` and a leading `~` are expanded, as the Python tools do: Dockerfiles and `.env` files leave them in.
fn path(variable: &str) -> Option<PathBuf> {
    let value = env::var_os(variable).filter(|value| !value.is_empty())?;
    let expand = |text| shellexpand::env_with_context_no_errors(text, |name| env::var(name).ok()).into_owned().into();
    let path: PathBuf = value.to_str().map_or_else(|| value.clone().into(), expand);
    Some(path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest))).unwrap_or(path))
}
