//! The spelling of object names, label keys and label values.

pub const NAME_RULE: &str = "must be at most 253 lower-case letters, digits, '-' and '.', and each part between dots \
                             must start and end with a letter or digit";
pub const KEY_RULE: &str = "must be 1 to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or \
                            digit, after an optional prefix such as 'example.com/'";
pub const VALUE_RULE: &str =
    "must be at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

/// Whether `text` can name an object: an RFC 1123 subdomain.
pub fn is_name(text: &str) -> bool {
    let edge = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|label| is_word(label, edge, b"-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_."))
}

/// Whether `text` can be the key of a label, or a finalizer.
pub fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_name) && !name.is_empty() && is_label_value(name)
}
