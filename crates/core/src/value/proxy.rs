//! Proxy settings.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{dns_name, http_url, pasted, quoted};
use crate::Problems;

/// The URLs are kept as typed, and may hold a password.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    /// Domains, addresses and networks, or a single `*`.
    pub no_proxy: Vec<String>,
}

impl Proxy {
    pub fn is_set(&self) -> bool {
        self.http.is_some() || self.https.is_some()
    }

    /// `no_proxy` with `more` added, each once; `*` stays alone.
    pub fn no_proxy_with(&self, more: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut all = self.no_proxy.clone();
        for entry in more {
            if all != ["*"] && !all.contains(&entry) {
                all.push(entry);
            }
        }
        all
    }

    /// Takes `[http_proxy, https_proxy, no_proxy]`, whose field paths start with `prefix`. Empty text clears one.
    pub(crate) fn update(&mut self, prefix: &str, [http, https, none]: [&Option<String>; 3], problems: &mut Problems) {
        problems.set(&mut self.http, &format!("{prefix}http_proxy"), http, |text| proxy_url(text, false));
        problems.set(&mut self.https, &format!("{prefix}https_proxy"), https, |text| proxy_url(text, true));
        problems.set(&mut self.no_proxy, &format!("{prefix}no_proxy"), none, no_proxy);
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("set", &self.is_set()).field("no_proxy", &self.no_proxy).finish()
    }
}

fn proxy_url(text: &str, https_allowed: bool) -> Result<Option<String>, String> {
    let url = http_url(text)?;
    if url.scheme() == "https" && !https_allowed {
        return Err("must start with http://; only https_proxy may name a proxy that speaks TLS".into());
    }
    let rest = pasted(text).split_once("://").map_or("", |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if path.contains('@') || rest.contains('\\') {
        return Err("has /, ?, # or \\ in its login: write them as %2F, %3F, %23 and %5C".into());
    }
    let authority =
        authority.rsplit_once('@').map_or(authority.into(), |(login, host)| format!("{}@{host}", escaped(login)));
    Ok(Some(format!("{}://{authority}{path}", url.scheme())))
}

/// Encodes what Go's URL parser refuses in a login: Ignition would refuse its whole config for it.
fn escaped(login: &str) -> String {
    let bytes = login.as_bytes();
    let is_escape =
        |at: usize| bytes.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    let spell = |(at, &byte): (usize, &u8)| match byte {
        b'%' if is_escape(at) => "%".into(),
        _ if byte.is_ascii_alphanumeric() || b"-._:~!$&'()*+,;=@".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    bytes.iter().enumerate().map(spell).collect()
}

fn no_proxy(text: &str) -> Result<Vec<String>, String> {
    let mut entries: Vec<String> = Vec::new();
    for typed in text.split(',').map(pasted) {
        let entry = no_proxy_entry(typed).ok_or_else(|| match typed {
            "" => "has an empty entry: remove the stray comma".to_owned(),
            _ => format!("{} is not a domain, an IP address, a CIDR or *", quoted(typed)),
        })?;
        if entries.contains(&entry) {
            return Err(format!("names {entry} twice"));
        }
        if entries.len() == 1024 {
            return Err("has more than 1024 entries".into());
        }
        entries.push(entry);
    }
    Ok(if entries.iter().any(|entry| entry == "*") { vec!["*".into()] } else { entries })
}

fn no_proxy_entry(typed: &str) -> Option<String> {
    if typed == "*" {
        Some(typed.into())
    } else if let Ok(address) = typed.parse::<IpAddr>() {
        Some(address.to_string())
    } else if let Ok(network) = typed.parse::<IpNet>() {
        Some(network.to_string())
    } else if let Some(domain) = typed.strip_prefix("*.").or_else(|| typed.strip_prefix('.')) {
        Some(format!(".{}", dns_name(domain).ok()?))
    } else {
        dns_name(typed).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_spelt_as_the_hosts_programs_can_read_it() {
        let url = |text| proxy_url(text, false);
        assert_eq!(url("http://me:p%40$s@proxy:3128/"), Ok(Some("http://me:p%40$s@proxy:3128/".into())));
        assert_eq!(url("http://me:5%^\"{@proxy"), Ok(Some("http://me:5%25%5E%22%7B@proxy".into())));
        assert!(url("http://me:12#4@proxy").unwrap_err().contains("%23"));
    }
}
