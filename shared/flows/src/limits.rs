//! The checks on what users give a flow to keep.

use lambda_jobs::Error;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// What fits in one record, with room to spare.
const MAX_VALUE_BYTES: usize = 256 << 10;

/// `subject` begins the error, as in "a step's name".
pub(crate) fn check_name(subject: &str, name: &str, max_bytes: usize) -> Result<(), Error> {
    if name.is_empty() || name.trim() != name || name.len() > max_bytes {
        return Err(Error::input(format!(
            "{subject} takes 1 to {max_bytes} bytes, with no space at either end; correct it"
        )));
    }
    Ok(())
}

/// serde_json's own error may quote the value, so it is left out.
pub(crate) fn to_json(subject: &str, value: &impl Serialize) -> Result<Box<RawValue>, Error> {
    let json = to_raw_value(value).map_err(|_| {
        Error::input(format!("{subject} cannot be written as JSON; a map's keys must be text or integers"))
    })?;
    let bytes = json.get().len();
    if bytes > MAX_VALUE_BYTES {
        return Err(Error::input(format!(
            "{subject} is {bytes} bytes, and the limit is {MAX_VALUE_BYTES} (256 KiB); store the data yourself, and give its key"
        )));
    }
    Ok(json)
}
