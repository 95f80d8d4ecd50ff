//! The part that a job plays, as its message carries it. This is stored data.

use lambda_jobs::Error;
use lambda_jobs::flow::{FollowUp, Role};
use serde::{Deserialize, Serialize};

use crate::batch::{BatchKey, Member};
use crate::limits;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    Member(Member),
    Callback(BatchKey),
    /// A link of a chain, with those that follow it.
    Link(Vec<FollowUp>),
}

impl Part {
    pub fn of(role: &Role) -> Result<Self, Error> {
        serde_json::from_str(role.value.get())
            .map_err(|_| Error::refused("a job's part in its flow cannot be read; deploy the release that sent it"))
    }

    pub fn to_role(&self) -> Result<Role, Error> {
        limits::to_json("what follows a chain's first link", self).map(Role::new)
    }
}
