//! Chooses a request's proxy as the Python tools do. ureq puts `ALL_PROXY` first, and knows no subdomains.

use std::net::IpAddr;

use ureq::Proxy;
use ureq::http::Uri;

use crate::error::Cause;

/// The proxy for `url`, if it has one. `variable` looks up the environment.
pub(crate) fn choose(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>, Cause> {
    let setting = |kind: &str| {
        let name = format!("{kind}_proxy");
        [name.clone(), name.to_uppercase()].into_iter().find_map(|name| Some((variable(&name)?, name)))
    };
    if setting("no").is_some_and(|(list, _)| list.to_lowercase().split(',').any(|entry| covers(entry.trim(), url))) {
        return Ok(None);
    }
    // The address is left out of the message, since it may hold a password.
    let parse = |(address, name): (String, String)| {
        Proxy::new(&address)
            .map_err(|_| Cause::Environment(format!("{name} is no proxy's address. Write it as http://HOST:PORT")))
    };
    url.scheme_str().and_then(setting).or_else(|| setting("all")).map(parse).transpose()
}

/// Whether an entry of `no_proxy` stands for the host of `url`.
fn covers(entry: &str, url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().to_lowercase();
    if let Some(start) = entry.strip_suffix('*') {
        return host.starts_with(start);
    }
    let domain = entry.trim_start_matches(['*', '.']);
    let is_within = |name: &str| name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let is_named = is_within(&host) || url.port().is_some_and(|port| is_within(&format!("{host}:{port}")));
    !domain.is_empty() && is_named || is_in_network(host.trim_matches(['[', ']']), entry) == Some(true)
}

/// `network` is an address, perhaps with the length of its prefix: `10.0.0.0/8`.
fn is_in_network(host: &str, network: &str) -> Option<bool> {
    let (base, prefix) = network.split_once('/').unwrap_or((network, "128"));
    let shared_bits = match (host.parse().ok()?, base.parse().ok()?) {
        (host, base) if host == base => return Some(true),
        (IpAddr::V4(host), IpAddr::V4(base)) => (host.to_bits() ^ base.to_bits()).leading_zeros(),
        (IpAddr::V6(host), IpAddr::V6(base)) => (host.to_bits() ^ base.to_bits()).leading_zeros(),
        _ => return None,
    };
    Some(shared_bits >= prefix.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proxy's host, or the error.
    fn chosen(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        let proxy = choose(&url.parse().unwrap(), variable).transpose()?;
        Some(proxy.map_or_else(|cause| cause.to_string(), |proxy| proxy.host().into()))
    }

    #[test]
    fn the_schemes_own_variable_comes_first() {
        let variables = [("ALL_PROXY", "socks5://all"), ("HTTPS_PROXY", "upper:1"), ("https_proxy", "http://lower")];
        assert_eq!(chosen("https://hub.test", &variables).unwrap(), "lower");
        assert_eq!(chosen("https://hub.test", &variables[..2]).unwrap(), "upper");
        assert_eq!(chosen("http://hub.test", &variables).unwrap(), "all");
        assert_eq!(chosen("http://hub.test", &variables[1..]), None);
        let message = chosen("https://hub.test", &[("https_proxy", "ftp://me:secret@host")]).unwrap();
        assert!(message.starts_with("https_proxy is no") && !message.contains("secret"), "{message}");
    }

    #[test]
    fn no_proxy_covers_subdomains_ports_and_networks() {
        for (host, list, is_direct) in [
            ("cdn.hub.test", "localhost, HUB.test", true),
            ("hub.test", ".hub.test", true),
            ("cdn.hub.test", "*.hub.test", true),
            ("myhub.test", "hub.test,,", false),
            ("hub.test:8080", "hub.test:8080", true),
            ("hub.test:8080", "hub.test:80", false),
            ("hub.test", "*", true),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "192.0.2.8/30,192.0.2.6", false),
            ("[::1]", "::1", true),
        ] {
            let proxy = chosen(&format!("https://{host}"), &[("https_proxy", "proxy"), ("NO_PROXY", list)]);
            assert_eq!(proxy.is_none(), is_direct, "{host} with {list}");
        }
    }
}
