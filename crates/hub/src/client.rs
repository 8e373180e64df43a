//! The three requests that a download makes of the Hub, and what their failures mean.

use std::cell::Cell;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::{self, Method, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::cache::COMMIT_DIGITS;
use crate::environment::{self, Environment, Token};
use crate::error::{Cause, Retryability};
use crate::names::is_hash;
use crate::proxy;

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence, not the longest download.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATHS: &AsciiSet = &ESCAPED.remove(b'/');

type Response = http::Response<Body>;

/// Speaks to the Hub about one repository.
pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
    repository: String,
    token: Option<Token>,
    withholds_token: bool,
    /// The Hub refuses an expired token even for a public model, so it is then asked without one.
    is_token_refused: Cell<bool>,
    has_been_answered: Cell<bool>,
}

/// A repository at one commit.
pub(crate) struct Listing {
    pub(crate) commit: String,
    pub(crate) files: Vec<String>,
}

/// What the Hub says of a file before sending it.
pub(crate) struct Metadata {
    /// The name of its blob: for a large file, its SHA-256.
    pub(crate) etag: String,
    pub(crate) size: u64,
}

impl Client {
    pub(crate) fn new(environment: &Environment, repository: &str) -> Self {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, and builds far faster than aws-lc")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("wgc/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT));
        Self {
            agent: config.build().new_agent(),
            endpoint: environment.endpoint.clone(),
            repository: repository.into(),
            token: environment.token.clone(),
            withholds_token: environment.withholds_token,
            is_token_refused: Cell::new(false),
            has_been_answered: Cell::new(false),
        }
    }

    pub(crate) fn list(&self, revision: &str) -> Result<Listing, Cause> {
        #[derive(Deserialize)]
        struct Repository {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let escaped = utf8_percent_encode(revision, ESCAPED);
        let url = format!("{}/api/models/{}/revision/{escaped}", self.endpoint, self.repository);
        let mut response = self.send(&Method::GET, url, 0)?;
        // Mirrors send no error code.
        let unexplained = response.status() == StatusCode::NOT_FOUND && header(&response, "x-error-code").is_none();
        if header(&response, "x-error-code") == Some("RevisionNotFound") || unexplained && revision != "main" {
            return Err(Cause::MissingRevision(revision.into()));
        }
        self.check(&response)?;
        let body = response.body_mut().read_to_vec().map_err(|error| self.broken(&error))?;
        match serde_json::from_slice(&body) {
            Ok(Repository { sha, siblings }) if is_hash(&sha, COMMIT_DIGITS) => {
                Ok(Listing { commit: sha, files: siblings.into_iter().map(|file| file.rfilename).collect() })
            }
            // A captive portal answers everything with its own page.
            _ => Err(self.unreachable("what answers there is not the Hub", Retryability::Permanent)),
        }
    }

    pub(crate) fn metadata(&self, commit: &str, file: &str) -> Result<Metadata, Cause> {
        let response = self.request_file(&Method::HEAD, commit, file, 0)?;
        let either = |linked, plain| header(&response, linked).or(header(&response, plain));
        let etag = either("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let is_name = |etag: &&str| !etag.is_empty() && etag.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
        match (etag.filter(is_name), either("x-linked-size", "content-length").and_then(|size| size.parse().ok())) {
            (Some(etag), Some(size)) => Ok(Metadata { etag: etag.into(), size }),
            _ => Err(Cause::Malformed(format!("{file} has no ETag or no size"))),
        }
    }

    /// The content of a file, and where it starts: at `offset` if the server obliges, or else at 0.
    pub(crate) fn open(&self, commit: &str, file: &str, offset: u64) -> Result<(impl Read + use<>, u64), Cause> {
        let response = self.request_file(&Method::GET, commit, file, offset)?;
        let start = if response.status() == StatusCode::PARTIAL_CONTENT { offset } else { 0 };
        Ok((response.into_body().into_reader(), start))
    }

    fn request_file(&self, method: &Method, commit: &str, file: &str, offset: u64) -> Result<Response, Cause> {
        let escaped = utf8_percent_encode(file, ESCAPED_IN_PATHS);
        let response =
            self.send(method, format!("{}/{}/resolve/{commit}/{escaped}", self.endpoint, self.repository), offset)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Err(Cause::Malformed(format!("it lists {file} but does not have it")));
        }
        self.check(&response).map(|()| response)
    }

    /// The warning that the token was left out, if it was.
    pub(crate) fn token_warning(&self) -> Option<String> {
        let token = self.token.as_ref().filter(|_| self.is_token_refused.get())?;
        Some(format!("the Hub refused the token from {}, so the model was fetched without it", token.origin))
    }

    fn send(&self, method: &Method, url: String, offset: u64) -> Result<Response, Cause> {
        let token = self.token.as_ref().filter(|_| !self.is_token_refused.get());
        let response = self.follow(method, url.clone(), offset, token)?;
        if token.is_none() || response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let anonymous = self.follow(method, url, offset, None)?;
        // The Hub answers a stranger with 401 for a model that is private or missing, so only the first answer says why.
        self.is_token_refused.set(anonymous.status() != StatusCode::UNAUTHORIZED);
        Ok(if self.is_token_refused.get() { anonymous } else { response })
    }

    /// Follows redirects by hand, so that the token goes to the endpoint's scheme, host and port and nowhere else.
    fn follow(&self, method: &Method, mut url: String, offset: u64, token: Option<&Token>) -> Result<Response, Cause> {
        for _ in 0..=MAX_REDIRECTS {
            let mut request = http::Request::builder().method(method).uri(&url);
            if let Some(token) = token.filter(|_| origin(&url) == origin(&self.endpoint)) {
                request = request.header("authorization", format!("Bearer {}", token.secret));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let request = request.body(()).map_err(|_| Cause::Malformed(format!("{url} is not an address")))?;
            let proxy = proxy::choose(request.uri(), environment::text)?;
            let request = self.agent.configure_request(request).proxy(proxy).build();
            let response = self.agent.run(request).map_err(|error| self.broken(&error))?;
            self.has_been_answered.set(true);
            // The redirect to a large file's storage already says all that there is to know of it.
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            url = match header(&response, "location").filter(|_| response.status().is_redirection() && !described) {
                Some(path) if path.starts_with('/') => format!("{}{path}", origin(&url)),
                Some(address) => address.into(),
                None => return Ok(response),
            };
        }
        Err(Cause::Malformed("it redirects without end".into()))
    }

    fn check(&self, response: &Response) -> Result<(), Cause> {
        let cause = match (response.status().as_u16(), header(response, "x-error-code"), &self.token) {
            (200..=399, ..) => return Ok(()),
            (_, Some("GatedRepo"), _) => Cause::Gated { page: format!("{}/{}", self.endpoint, self.repository) },
            // The Hub does not tell strangers a missing model from a private one.
            (404, ..) | (_, Some("RepoNotFound"), _) | (401, _, None) => Cause::Missing,
            (401 | 403, _, Some(token)) => Cause::Unauthorized { origin: token.origin.clone() },
            (403, ..) => Cause::Forbidden,
            (429, ..) => Cause::RateLimited { wait: limit_ends(response).or(retry_after(response)) },
            (status, ..) => {
                let is_transient = matches!(status, 408 | 500..);
                let retryability =
                    if is_transient { Retryability::Transient(retry_after(response)) } else { Retryability::Permanent };
                return Err(self.unreachable(format!("HTTP {}", response.status()), retryability));
            }
        };
        Err(if self.withholds_token { Cause::TokenWithheld(cause.into()) } else { cause })
    }

    /// A machine that has no way to the Hub at all is told so at once.
    fn broken(&self, error: &ureq::Error) -> Cause {
        let was_dropped = matches!(error, ureq::Error::Io(error)
            if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::UnexpectedEof));
        let is_transient = was_dropped || self.has_been_answered.get();
        self.unreachable(error, if is_transient { Retryability::Transient(None) } else { Retryability::Permanent })
    }

    fn unreachable(&self, reason: impl ToString, retryability: Retryability) -> Cause {
        Cause::Unreachable { endpoint: self.endpoint.clone(), reason: reason.to_string(), retryability }
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn retry_after(response: &Response) -> Option<Duration> {
    header(response, "retry-after")?.parse().ok().map(Duration::from_secs)
}

/// `RateLimit: "api";r=0;t=55` says that no request remains for 55 seconds. They are rounded down, so one is added.
fn limit_ends(response: &Response) -> Option<Duration> {
    let policies = header(response, "ratelimit")?.split(',');
    let parameter =
        |policy: &str, name| policy.split(';').find_map(|part| part.trim().strip_prefix(name)?.parse().ok());
    let spent = policies.filter(|policy| parameter(policy, "r=").unwrap_or(0_u32) == 0);
    spent.filter_map(|policy| parameter(policy, "t=")).max().map(|seconds| Duration::from_secs(u64::from(seconds) + 1))
}

/// The scheme, host and port: all that comes before the third slash.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}
