//! From PHP's values to the JSON that a Rust job is given.

use serde::Serialize;

use super::{Item, MAX_DEPTH, Value, date};

const MODEL: &[u8] = b"Illuminate\\Contracts\\Database\\ModelIdentifier";
const ESCAPE_FLAG: &[u8] = b"\0*\0escapeWhenCastingToString";

impl Item<'_, '_> {
    /// This object's properties, as a JSON map.
    pub fn properties_as_json(self) -> Result<String, String> {
        let size = self.tree.source_len;
        let allowance = ((256 << 10) + 64 * size).min(8 << 20);
        let mut writer = Writer { json: Vec::with_capacity(size), allowance, open: vec![self.at] };
        writer.properties(self).map_err(|problem| format!("the job's PHP data {problem}"))?;
        Ok(String::from_utf8(writer.json).expect("JSON is UTF-8"))
    }
}

type Written = Result<(), &'static str>;

struct Writer {
    json: Vec<u8>,
    /// The most bytes that may be written, less one for each entry looked at.
    allowance: usize,
    /// The arrays and objects being written, outermost first.
    open: Vec<usize>,
}

impl Writer {
    fn item(&mut self, item: Item) -> Written {
        if self.json.len() > self.allowance {
            return Err("grows too large when its references are resolved; send ids in place of shared objects");
        }
        match item.value() {
            Value::Null | Value::Reference(_) => self.plain(()),
            Value::Bool(flag) => self.plain(flag),
            Value::Int(number) => self.plain(number),
            Value::Float(number) if number.is_finite() => self.plain(number),
            Value::Float(number) if number.is_nan() => self.plain("NAN"),
            Value::Float(number) => self.plain(if number > 0.0 { "INF" } else { "-INF" }),
            Value::Text(bytes) => self.text(bytes),
            Value::Array => self.within(item, |writer| writer.array(item)),
            Value::Object { class } => self.within(item, |writer| writer.object(class, item)),
        }
    }

    fn within(&mut self, item: Item, write: impl FnOnce(&mut Self) -> Written) -> Written {
        if self.open.contains(&item.at) {
            return Err("holds a value that contains itself; send ids in place of linked objects");
        }
        if self.open.len() >= MAX_DEPTH {
            return Err("is nested more than 120 deep");
        }
        self.allowance = self.allowance.saturating_sub(item.entries().count());
        self.open.push(item.at);
        write(self)?;
        self.open.pop();
        Ok(())
    }

    fn array(&mut self, array: Item) -> Written {
        if array.entries().zip(0..).all(|((key, _), index)| key == Value::Int(index)) {
            return self.sequence(b"[]", array.entries(), |writer, (_, item)| writer.item(item));
        }
        self.map(array.entries())
    }

    fn object(&mut self, class: &[u8], object: Item) -> Written {
        if class == MODEL {
            let is_kept = |key: &Value| matches!(key, Value::Text(b"class" | b"id" | b"connection"));
            return self.map(object.entries().filter(|(key, item)| is_kept(key) && item.value() != Value::Null));
        }
        if let Some(date) = date::rfc_3339(object) {
            return self.plain(date?);
        }
        match contents(class, object) {
            Some(items) => self.item(items),
            None => self.properties(object),
        }
    }

    /// A parent's private property comes first, so that the child's of the same name, read later, replaces it.
    fn properties(&mut self, object: Item) -> Written {
        let class = if let Value::Object { class } = object.value() { class } else { b"" };
        let named = object.entries().map(|(key, item)| match key {
            Value::Text([0, rest @ ..]) => {
                let (owner, name) = rest.split_at(rest.iter().rposition(|byte| *byte == 0).unwrap_or(0));
                (owner != b"*" && owner != class, Value::Text(name.strip_prefix(b"\0").unwrap_or(name)), item)
            }
            _ => (false, key, item),
        });
        let ordered =
            named.clone().filter(|(inherited, ..)| *inherited).chain(named.filter(|(inherited, ..)| !inherited));
        self.map(ordered.map(|(_, key, item)| (key, item)))
    }

    fn map<'t, 'a: 't>(&mut self, entries: impl Iterator<Item = (Value<'a>, Item<'t, 'a>)>) -> Written {
        self.sequence(b"{}", entries, |writer, (key, item)| {
            match key {
                Value::Int(index) => writer.plain(format_args!("{index}"))?,
                Value::Text(name) => writer.text(name)?,
                _ => unreachable!("the parser allows no other key"),
            }
            writer.json.push(b':');
            writer.item(item)
        })
    }

    fn sequence<T>(
        &mut self,
        brackets: &[u8; 2],
        parts: impl Iterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Written,
    ) -> Written {
        self.json.push(brackets[0]);
        for (index, part) in parts.enumerate() {
            self.json.extend((index > 0).then_some(b','));
            write(self, part)?;
        }
        self.json.push(brackets[1]);
        Ok(())
    }

    fn text(&mut self, bytes: &[u8]) -> Written {
        self.plain(
            str::from_utf8(bytes).map_err(|_| "holds a string that is not UTF-8; encode it, as base64 for example")?,
        )
    }

    fn plain(&mut self, value: impl Serialize) -> Written {
        serde_json::to_writer(&mut self.json, &value).map_err(|_| "cannot be written as JSON")
    }
}

/// The items of a Collection or an ArrayObject.
fn contents<'t, 'a>(class: &[u8], object: Item<'t, 'a>) -> Option<Item<'t, 'a>> {
    let mut entries = object.entries();
    match (entries.next()?, entries.next(), entries.next()) {
        ((Value::Text(b"\0*\0items"), items), Some((Value::Text(ESCAPE_FLAG), _)), None) => Some(items),
        ((Value::Text(b"\0*\0items"), items), None, None) if class.ends_with(b"Collection") => Some(items),
        ((Value::Int(0), _), Some((Value::Int(1), items)), Some(_)) if class.ends_with(b"ArrayObject") => Some(items),
        _ => None,
    }
}
