//! Every request that davit sends to the API server. Each write carries a UID or resourceVersion precondition.

use davit_core::{
    cluster::{Autoscaler, Deployment, Node},
    disruption::Borrowed,
    jobs::{
        Action,
        rollout::{MachineDeployment, MachineSet},
    },
    kernel::Key,
};
use jiff::Timestamp;

pub use crate::{
    cluster::{
        owner::{read_owner, scale},
        pod::pods_on,
        stand_in::stand_in_spec,
    },
    disruption::{
        record::{records_labelled, records_naming},
        undo::{disown, remove_copies, replica_sets, surged},
    },
    jobs::{
        health::request::{node_leases, remediate},
        rollout::{
            job::{create_job, job_state, job_template, read_job, read_job_template},
            request::{adopt_template, api_group, node_rollout, template, write_node_rollout},
        },
        vpa::request::{METRICS_VERSIONS, core_resources, pod_metrics},
    },
    kernel::{
        lease::{hold_lease, release_lease},
        plain::{delete_plain, list_own_plain, read_plain, write_plain},
        request::{Request, all, all_in, discovery, only, page, read, review_access, watch},
    },
};
use crate::{
    disruption,
    jobs::{health, rollout, vpa},
    kernel::request::path,
};

/// The request that carries an action out, or `None` if the action is not one plain call to the API server.
pub fn of_action(action: &Action, now: Timestamp) -> Option<Request> {
    match action {
        Action::Disruption(action) => disruption::request::of_action(action, now, borrowed_path),
        Action::Notice(_) => None,
        Action::Health(action) => health::request::of_action(action, now),
        Action::Rollout(action) => rollout::request::of_action(action),
        Action::Resize(action) => Some(vpa::request::of_action(action)),
    }
}

/// The path of an object whose field davit has borrowed. It is here because two of the kinds are a job's.
fn borrowed_path(kind: Borrowed, key: &Key) -> String {
    match kind {
        Borrowed::Taints => path::<Node>(key),
        Borrowed::Replicas => path::<Deployment>(key),
        Borrowed::MinReplicas => path::<Autoscaler>(key),
        Borrowed::MachineSet => path::<MachineSet>(key),
        Borrowed::MachineDeployment => path::<MachineDeployment>(key),
    }
}
