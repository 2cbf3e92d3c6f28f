//! Worlds with a workload that a VPA sizes.

use std::sync::Arc;

use super::*;
use crate::{
    cluster::{Amounts, Container, ContainerExtra, OpenResize, Owner, ResizeStage, Size, Sizing},
    jobs::vpa::{Recommendation, ResizeSettings, UpdateMode, Vpa},
    kernel::{Quantity, Reference},
};

/// A pod with a resize open. It runs with 100m, and its spec asks for 500m.
pub(crate) fn asking(stage: ResizeStage) -> Pod {
    let mut pod = member("a", 500);
    sizing(&mut pod).open = Some(Box::new(OpenResize { stage, message: String::new(), since: at(0) }));
    extra(&mut pod).allocated = (stage != ResizeStage::InProgress).then_some(cpu(100));
    extra(&mut pod).actual = Some(Size { requests: cpu(100), ..Size::default() });
    sizing(&mut pod).generation = 2;
    pod
}

/// A pod of the StatefulSet `db`, whose one container requests this many millicores.
pub(crate) fn member(name: &str, millis: i128) -> Pod {
    let container = Container {
        name: "main".into(),
        spec: Size { requests: cpu(millis), ..Size::default() },
        ..Container::default()
    };
    let sizing = Sizing { containers: [container].into(), generation: 1, ..Sizing::default() };
    Pod {
        owner: Some(Owner::new("app", "StatefulSet", "db").into()),
        sizing: sizing.into(),
        started: Some(at(-1000)),
        ..pod(name)
    }
}

/// A world with these pods under a VPA, whose recommendation is 500m, within 400m and 600m.
pub(crate) fn sized(mode: UpdateMode, pods: impl IntoIterator<Item = Pod>) -> World {
    let mut world = World::new();
    world.settings.vpa.resize =
        Some(ResizeSettings { admission: None, min_replicas: 1, ..ResizeSettings::default() });
    world
        .edit_node(|node| node.allocatable = Amounts { memory: Quantity::from_millis(1 << 50), ..cpu(4000) });
    for pod in pods {
        world.put_pod(pod);
    }
    world.subject = Subject::Resize(workload());
    let recommendation = Recommendation {
        container_name: "main".into(),
        target: cpu(500),
        lower_bound: cpu(400),
        upper_bound: cpu(600),
        ..Recommendation::default()
    };
    let vpa = Vpa {
        meta: meta("app", "db"),
        target: workload(),
        mode,
        recommendations: vec![recommendation],
        ..Vpa::default()
    };
    world.view.observe(Observation::Vpa(Update::Changed(vpa)));
    world
}

pub(crate) fn workload() -> Reference {
    Reference::new(&"app".into(), "", "StatefulSet", "db")
}

pub(crate) fn cpu(millis: i128) -> Amounts {
    Amounts { cpu: Quantity::from_millis(millis), ..Amounts::default() }
}

pub(crate) fn extra(pod: &mut Pod) -> &mut ContainerExtra {
    sizing(pod).containers[0].extra.get_or_insert_default()
}

pub(crate) fn sizing(pod: &mut Pod) -> &mut Sizing {
    Arc::make_mut(&mut pod.sizing)
}
