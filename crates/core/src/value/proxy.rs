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
    Ok(Some(format!("{}://{rest}", url.scheme())))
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
