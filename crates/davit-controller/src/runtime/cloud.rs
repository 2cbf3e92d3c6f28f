//! What the calls to the cloud have in common, whichever job makes them.

use std::time::Duration;

use davit_cloud::{CloudError, Fleet};
use davit_core::kernel::{Outcome, Refusal};

use super::reply::Reply;
use crate::Environment;

/// The result for one action of a batch.
pub(crate) type Entry = Result<Reply, CloudError>;

impl From<CloudError> for Reply {
    fn from(error: CloudError) -> Self {
        if error.needs_fixing {
            Reply {
                remedy: Some(error.message.clone()),
                ..Outcome::Refused(Refusal::Forbidden, error.message).into()
            }
        } else if error.is_throttled {
            Outcome::Refused(Refusal::Throttled, error.message).into()
        } else {
            Outcome::Unknown(error.message).into()
        }
    }
}

pub(crate) fn fleet(env: &Environment) -> Result<&dyn Fleet, CloudError> {
    let message = "Only `davit run` can call AWS.";
    env.fleet.as_deref().ok_or_else(|| CloudError {
        message: message.into(),
        needs_fixing: true,
        is_throttled: false,
    })
}

/// An error that another try may get past.
pub(crate) fn transient(message: impl Into<String>) -> CloudError {
    CloudError { message: message.into(), needs_fixing: false, is_throttled: false }
}

/// EC2 is eventually consistent, so an instance that it does not know is no answer either way.
pub(crate) fn unknown_instance() -> CloudError {
    transient("EC2 does not know the instance.")
}

pub(crate) fn no_answer(timeout: Duration) -> CloudError {
    transient(format!("AWS did not answer within {} s; check the network path to it.", timeout.as_secs()))
}
