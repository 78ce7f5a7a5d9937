//! Names: of clusters, hosts and domains, and tags and MAC addresses.

use std::{fmt, net::IpAddr, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{pasted, quoted};

pub const FORBIDDEN_HOSTNAMES: &[&str] = &[
    "localhost",
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
];

const LABEL_RULE: &str = "use lower-case letters, digits and inner hyphens";

fn is_label(label: &str) -> bool {
    (1..=63).contains(&label.len())
        && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !label.starts_with('-')
        && !label.ends_with('-')
}

/// Dots pass here; whether the platform allows them is the cluster's rule.
pub fn cluster_name(text: &str) -> Result<String, String> {
    let name = pasted(text);
    if name.len() <= 54 && name.split('.').all(is_label) {
        Ok(name.to_owned())
    } else {
        Err(format!("{} is not a cluster name: {LABEL_RULE}, 54 at most", quoted(name)))
    }
}

pub fn host_name(text: &str) -> Result<String, String> {
    let name = pasted(text);
    if FORBIDDEN_HOSTNAMES.contains(&name) {
        Err(format!("the hostname {name} means every machine itself: give the host a name of its own"))
    } else if name.len() <= 63 && name.split('.').all(is_label) {
        Ok(name.to_owned())
    } else {
        Err(format!("{} is not a valid hostname: {LABEL_RULE}, in parts joined by dots, 63 at most", quoted(name)))
    }
}

/// A DNS name in any letter case, with or without its final dot; returned in lower case without it.
pub fn dns_name(text: &str) -> Result<String, String> {
    let typed = pasted(text);
    let name = typed.strip_suffix('.').unwrap_or(typed).to_ascii_lowercase();
    let numeric_end = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    if name.len() <= 253 && name.split('.').all(is_label) && !numeric_end {
        Ok(name)
    } else {
        let rule = "use parts of 1 to 63 letters, digits and inner hyphens, joined by dots";
        Err(format!("{} is not a DNS name: {rule}", quoted(typed)))
    }
}

/// A DNS name or an IP address, in its canonical spelling.
pub fn host_or_address(text: &str) -> Result<String, String> {
    let text = pasted(text);
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    match bare.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) => dns_name(text).map_err(|_| format!("{} is neither a DNS name nor an IP address", quoted(text))),
    }
}

pub fn tags(text: &str) -> Result<Vec<String>, String> {
    const MOST: usize = 10;
    if pasted(text).is_empty() {
        return Ok(Vec::new());
    }
    let tags: Vec<String> = text.split(',').map(|tag| pasted(tag).to_owned()).collect();
    let is_tag = |tag: &str| {
        (1..=255).contains(&tag.len()) && tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == ' ')
    };
    match tags.iter().find(|tag| !is_tag(tag)) {
        Some(tag) => Err(format!("{} is not a tag: use letters, digits, underscores and inner spaces", quoted(tag))),
        None if tags.len() > MOST => Err(format!("has {} tags; the most is {MOST}", tags.len())),
        None => Ok(tags),
    }
}

/// Read with colons, dashes, dots or nothing between the digits; written in lower case with colons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let groups = pasted(text).as_bytes().split(|byte| b":-.".contains(byte));
        let count = groups.clone().count();
        let even = groups.clone().all(|group| group.len() * count == 12 && group.len() % 2 == 0);
        let add = |number: u64, &byte: &u8| Some(number << 4 | u64::from(char::from(byte).to_digit(16)?));
        let number = groups.flatten().try_fold(0, add).filter(|_| even);
        let [_, _, octets @ ..] = number
            .ok_or_else(|| format!("{} is not a MAC address such as 52:54:00:12:34:56", quoted(text)))?
            .to_be_bytes();
        Ok(Self(octets))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl TryFrom<String> for Mac {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.to_string()
    }
}
