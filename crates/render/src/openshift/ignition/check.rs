//! Why Ignition would refuse a config. A host that refuses its config stops in the initrd, far from the user.
//!
//! Types and field names come from the `ignition-config` crate; the rules between fields are here. No message quotes
//! a value, because configs hold secrets.

use std::collections::HashSet;

use serde_json::Value;

use super::{decode_data_url, items, merge::key};

const UNIT_KINDS: &[&str] = &[
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
const SCHEMES: &[&str] = &["http", "https", "tftp", "s3", "gs", "arn"];
const FORMATS: &[&str] = &["ext4", "btrfs", "xfs", "swap", "vfat", "none"];

/// `config` is what `text` says.
pub(super) fn problems(text: &str, config: &Value) -> Vec<String> {
    let mut found = shape(text, config);
    if found.is_empty() {
        walk(config, "", "", &mut found);
        let mut paths = HashSet::new();
        for list in ["files", "directories", "links"] {
            let own: HashSet<_> =
                items(&config["storage"][list]).iter().filter_map(|node| node["path"].as_str()).collect();
            for path in own.into_iter().filter(|path| !paths.insert(*path)) {
                found.push(format!("storage has {path} as more than one of file, directory and link"));
            }
        }
    }
    found.truncate(20);
    found
}

fn shape(text: &str, config: &Value) -> Vec<String> {
    use ignition_config::{Config, Error, Warning};
    if !config["ignition"]["version"].is_string() {
        return vec![r#"ignition.version is missing: begin with {"ignition": {"version": "3.2.0"}}"#.into()];
    }
    match Config::parse_str(text) {
        Ok((_, warnings)) => {
            let unused = warnings.iter().filter_map(|warning| match warning {
                Warning::UnusedKey(path) => path.strip_prefix("$."),
                _ => None,
            });
            unused
                .filter(|path| !is_harmless(config, path))
                .map(|path| format!("{path} is not a field of this Ignition version, and would be ignored"))
                .collect()
        }
        Err(Error::Serialization(error)) => vec![without_values(&error.to_string())],
        Err(_) => vec!["ignition.version must be one of 3.0.0 to 3.6.0".into()],
    }
}

/// Leftovers of spec 2, which many published examples still carry, and fields that say nothing.
fn is_harmless(config: &Value, path: &str) -> bool {
    let value = config.pointer(&format!("/{}", path.replace('.', "/"))).unwrap_or(&Value::Null);
    let empty = value.as_object().is_some_and(|o| o.is_empty()) || value.as_array().is_some_and(Vec::is_empty);
    empty || value.is_null() || path.ends_with(".filesystem") && value == "root"
}

fn without_values(message: &str) -> String {
    match (message.split_once('"'), message.rsplit_once('"')) {
        (Some((start, _)), Some((_, end))) => format!("{}{end}", start.trim_end()),
        _ => message.into(),
    }
}

/// `name` is the field that holds `value`, or its list.
fn walk(value: &Value, name: &str, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            found.extend(rules(name, value).into_iter().map(|problem| format!("{path}.{problem}")));
            for (field, inner) in fields {
                walk(inner, field, format!("{path}.{field}").trim_start_matches('.'), found);
            }
        }
        Value::Array(entries) => {
            let mut keys = HashSet::new();
            for (n, entry) in entries.iter().enumerate() {
                if key(name, entry).is_some_and(|key| !keys.insert(key)) {
                    found.push(format!("{path}[{n}] repeats an earlier entry"));
                }
                walk(entry, name, &format!("{path}[{n}]"), found);
            }
        }
        _ => {}
    }
}

fn rules(name: &str, object: &Value) -> Vec<&'static str> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let has = |field: &str| !object[field].is_null();
    let mut found = Vec::new();
    let mut need = |holds: bool, problem: &'static str| found.extend((!holds).then_some(problem));
    match name {
        "files" | "directories" | "links" => {
            need(is_clean(text("path")), "path must be absolute, with no `..`, `.` or doubled slash");
            need(
                object["mode"].as_i64().is_none_or(|mode| (0..=0o7777).contains(&mode)),
                "mode must be 0 to 4095 (0644 is 420)",
            );
            let has_source = object["contents"]["source"].is_string();
            need(name != "files" || object["overwrite"] != true || has_source, "overwrite needs contents.source");
            need(name != "links" || !text("target").is_empty(), "target is missing");
        }
        "user" | "group" => need(!has("id") || text("name").is_empty(), "id and name exclude each other"),
        "contents" | "append" | "merge" | "replace" | "certificateAuthorities" => {
            let source = text("source");
            let scheme = source.split_once(':').map_or("", |(scheme, _)| scheme);
            need(has("source") || ["contents", "append", "replace"].contains(&name), "source is missing");
            match scheme {
                "data" => need(
                    decode_data_url(source).is_some(),
                    "source is a broken data URL: encode it as data:;base64,...",
                ),
                _ => need(
                    source.is_empty() || SCHEMES.contains(&scheme) && url::Url::parse(source).is_ok(),
                    "source must be a data, http, https, tftp, s3 or gs URL",
                ),
            }
            need(["", "gzip"].contains(&text("compression")), "compression must be gzip");
            need(
                items(&object["httpHeaders"]).is_empty() || scheme.starts_with("http"),
                "httpHeaders need an http or https source",
            );
            need(has("source") || object["verification"]["hash"].is_null(), "verification needs a source");
        }
        "verification" if has("hash") => {
            let (kind, digits) = text("hash").split_once('-').unwrap_or_default();
            let sized = matches!((kind, digits.len()), ("sha256", 64) | ("sha512", 128));
            need(
                sized && digits.bytes().all(|b| b.is_ascii_hexdigit()),
                "hash must be sha256- or sha512- and the digest in hex",
            );
        }
        "httpHeaders" => need(!text("name").is_empty(), "name is missing"),
        "proxy" => {
            let is_proxy = |field| {
                text(field).is_empty() || text(field).starts_with("http://") || text(field).starts_with("https://")
            };
            need(
                is_proxy("httpProxy") && is_proxy("httpsProxy"),
                "httpProxy and httpsProxy must be http or https URLs",
            );
        }
        "units" => {
            let kind = text("name").rsplit_once('.').map_or("", |(_, kind)| kind);
            need(
                UNIT_KINDS.contains(&kind) && !text("name").contains('/'),
                "name must be a unit's, such as example.service",
            );
            need(is_unit_text(text("contents")), "contents is not a systemd unit");
        }
        "dropins" => {
            need(
                text("name").ends_with(".conf") && !text("name").contains('/'),
                "name must be a file name that ends in .conf",
            );
            need(is_unit_text(text("contents")), "contents is not a systemd unit");
        }
        "disks" | "luks" => need(is_clean(text("device")), "device must be an absolute path"),
        "filesystems" => {
            need(is_clean(text("device")), "device must be an absolute path");
            need(!has("path") || is_clean(text("path")), "path must be absolute");
            let needs_format = ["path", "label", "uuid"].into_iter().any(has) || object["wipeFilesystem"] == true;
            need(
                FORMATS.contains(&text("format")) || !has("format") && !needs_format,
                "format must be ext4, btrfs, xfs, swap, vfat or none",
            );
        }
        "partitions" => need(object["number"].as_u64().unwrap_or(0) != 0 || has("label"), "number or label is needed"),
        "raid" => need(!items(&object["devices"]).is_empty(), "devices is missing"),
        _ => {}
    }
    found
}

fn is_clean(path: &str) -> bool {
    path == "/"
        || path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| !["", ".", ".."].contains(&part)))
}

/// Every line of a section is a heading, a comment, a setting, or the rest of the line before.
fn is_unit_text(text: &str) -> bool {
    let mut continued = false;
    text.lines().map(str::trim).skip_while(|line| !line.starts_with('[')).all(|line| {
        let is_heading = line.starts_with('[') && line.ends_with(']');
        let is_silent = line.is_empty() || line.starts_with(['#', ';']);
        let fine = continued || is_heading || is_silent || !line.starts_with('[') && line.contains('=');
        continued = line.ends_with('\\') || continued && is_silent;
        fine
    })
}
