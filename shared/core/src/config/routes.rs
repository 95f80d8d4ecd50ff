//! `[[route]]`: which job a topic, queue or event goes to.

use std::collections::HashMap;

use glob::Pattern;
use parking_lot::Mutex;
use toml::Spanned;

use super::Source;
use super::file::RouteTable;
use crate::Error;

/// Names come from messages, so the memory of matches is bounded.
const MOST_REMEMBERED: usize = 4096;
const LONGEST_NAME: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum RouteKind {
    Topic,
    Queue,
    Event,
}

#[derive(Default)]
pub(crate) struct Routes([Table; 3]);

#[derive(Default)]
struct Table {
    routes: Vec<Route>,
    matched: Mutex<HashMap<String, Option<usize>>>,
}

struct Route {
    pattern: Pattern,
    /// The pattern's longest plain stretch. Most names lack it, which is far quicker to see than a mismatch.
    plain: String,
    job: String,
}

impl Routes {
    pub(super) fn read(
        tables: Vec<Spanned<RouteTable>>,
        source: &Source,
        named_jobs: &mut Vec<(String, String)>,
    ) -> Result<Self, Error> {
        let mut routes = Self::default();
        for table in tables {
            let span = table.span();
            let RouteTable { topic, queue, event, job } = table.into_inner();
            let (kind, written) = match (topic, queue, event) {
                (Some(pattern), None, None) => (RouteKind::Topic, pattern),
                (None, Some(pattern), None) => (RouteKind::Queue, pattern),
                (None, None, Some(pattern)) => (RouteKind::Event, pattern),
                _ => return Err(source.error(span, "a route takes exactly one of `topic`, `queue` and `event`")),
            };
            let text = written.get_ref().trim();
            let bad = |problem: &str| source.error(written.span(), format!("route pattern `{text}`: {problem}"));
            if !matches!(kind, RouteKind::Event) && text.contains([':', '/']) {
                return Err(bad("routes match names, not ARNs or URLs; keep only the last part"));
            }
            let pattern = Pattern::new(text).map_err(|error| bad(&format!("{}; use * ? and [a-z]", error.msg)))?;
            let before_any_class = text.split('[').next().unwrap_or_default();
            let plain =
                before_any_class.split(['*', '?', '/']).max_by_key(|part| part.len()).unwrap_or_default().into();
            let name = job.get_ref().trim().to_owned();
            named_jobs.push((name.clone(), format!("{}: route `{text}`", source.place(job.span()))));
            routes.0[kind as usize].routes.push(Route { pattern, plain, job: name });
        }
        Ok(routes)
    }

    /// The job of the first route of this kind that matches `name`.
    pub fn find(&self, kind: RouteKind, name: &str) -> Option<&str> {
        let Table { routes, matched } = &self.0[kind as usize];
        if routes.is_empty() || name.len() > LONGEST_NAME {
            return None;
        }
        let mut matched = matched.lock();
        let index = matched.get(name).copied().unwrap_or_else(|| {
            let index = routes.iter().position(|route| name.contains(&route.plain) && route.pattern.matches(name));
            if matched.len() < MOST_REMEMBERED {
                matched.insert(name.to_owned(), index);
            }
            index
        });
        index.map(|index| routes[index].job.as_str())
    }
}
