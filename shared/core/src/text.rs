//! Making outside text safe to store and to show.

use std::borrow::Cow;
use std::fmt::Write;

/// At most `limit` bytes of `text`, ending in `…` when cut.
pub(crate) fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))]).into()
}

/// A name taken from a message, cut to a length that suits a log line or a reason.
pub(crate) fn name(text: &str) -> Cow<'_, str> {
    shorten(text, 200)
}

/// Why a job waits or has failed, cut to a length that suits an attribute.
pub(crate) fn reason(text: &str) -> Cow<'_, str> {
    shorten(text, 1000)
}

/// Escapes the two characters that JSON allows and SQS does not. They can only occur inside a string.
pub(crate) fn sqs_safe_json(json: String) -> String {
    if json.is_ascii() { json } else { json.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff") }
}

/// 128 bits of SHA-256 over the parts, in hex. Each part's length is hashed, so parts cannot run together.
pub fn digest(parts: &[&str]) -> String {
    hex::encode(hash(parts))
}

/// The digest of the parts as a UUID, of the version that claims neither a time nor randomness.
pub fn derived_uuid(parts: &[&str]) -> String {
    uuid::Builder::from_custom_bytes(hash(parts)).into_uuid().to_string()
}

fn hash(parts: &[&str]) -> [u8; 16] {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    *hash.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

/// An error and its causes on one line.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}

/// What a caught panic said.
pub(crate) fn panic_text(panic: &(dyn std::any::Any + Send)) -> String {
    let said = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", said.unwrap_or("(no message)"))
}

/// Escapes whatever a terminal would obey and not show: control codes, and the marks that reorder text.
///
/// The escapes are those of JSON, so one line of JSON means the same afterwards.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let is_obeyed = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(is_obeyed) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' => escaped.push_str("\\n"),
            _ if is_obeyed(c) => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => escaped.push(c),
        }
    }
    escaped.into()
}
