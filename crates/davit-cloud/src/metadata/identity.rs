//! Who the machine is, for webhook templates. What cannot be read stays empty.

use davit_core::{
    jobs::{notices::Provider, notify::MachineIdentity},
    kernel::clean,
};
use serde_json::Value;

use super::printable;

/// The addresses to ask, in the order in which [`read`] takes their answers.
pub fn paths(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::Aws => &[
            "/latest/dynamic/instance-identity/document",
            "/latest/meta-data/instance-life-cycle",
            "/latest/meta-data/local-hostname",
            "/latest/meta-data/public-hostname",
            "/latest/meta-data/public-ipv4",
        ],
        // Key by key: the whole instance, in one answer, would include its start-up secrets.
        Provider::Gce => &[
            "/computeMetadata/v1/project/project-id",
            "/computeMetadata/v1/instance/name",
            "/computeMetadata/v1/instance/machine-type",
            "/computeMetadata/v1/instance/scheduling/preemptible",
            "/computeMetadata/v1/instance/hostname",
            "/computeMetadata/v1/instance/network-interfaces/0/ip",
            "/computeMetadata/v1/instance/network-interfaces/0/access-configs/0/external-ip",
            "/computeMetadata/v1/instance/zone",
        ],
        Provider::Azure => &["/metadata/instance?api-version=2021-02-01"],
    }
}

/// The machine's name as Azure's events list it, in plain text.
pub const AZURE_NAME_PATH: &str = "/metadata/instance/compute/name?api-version=2021-02-01&format=text";

/// Puts the answers to [`paths`] together. `None` stands for an address that did not answer.
pub fn read(provider: Provider, answers: &[Option<String>]) -> MachineIdentity {
    let answer = |index: usize| clean(answers.get(index).and_then(Option::as_deref).unwrap_or_default());
    let text = |index| printable(Some(answer(index))).unwrap_or_default();
    let document = answer(0).parse::<Value>().unwrap_or_default();
    let stated =
        |pointer: &str| printable(document.pointer(pointer).and_then(Value::as_str)).unwrap_or_default();
    let life_cycle = |answer: String, spot: &str| match answer.as_str() {
        "" => String::new(),
        answer if answer.eq_ignore_ascii_case(spot) => "spot".into(),
        _ => "on-demand".into(),
    };
    match provider {
        Provider::Aws => MachineIdentity {
            account_id: stated("/accountId"),
            instance_id: stated("/instanceId"),
            instance_type: stated("/instanceType"),
            life_cycle: text(1),
            local_hostname: text(2),
            public_hostname: text(3),
            public_ip: text(4),
            local_ip: stated("/privateIp"),
            availability_zone: stated("/availabilityZone"),
            region: stated("/region"),
        },
        Provider::Gce => {
            let last_part = |index| text(index).rsplit('/').next().unwrap_or_default().to_owned();
            let zone = last_part(7);
            MachineIdentity {
                account_id: text(0),
                instance_id: text(1),
                instance_type: last_part(2),
                life_cycle: life_cycle(text(3), "TRUE"),
                local_hostname: text(4),
                local_ip: text(5),
                public_ip: text(6),
                public_hostname: String::new(),
                region: zone.rsplit_once('-').unwrap_or_default().0.to_owned(),
                availability_zone: zone,
            }
        }
        Provider::Azure => MachineIdentity {
            account_id: stated("/compute/subscriptionId"),
            instance_id: stated("/compute/name"),
            instance_type: stated("/compute/vmSize"),
            life_cycle: life_cycle(stated("/compute/priority"), "Spot"),
            local_hostname: stated("/compute/osProfile/computerName"),
            local_ip: stated("/network/interface/0/ipv4/ipAddress/0/privateIpAddress"),
            public_ip: stated("/network/interface/0/ipv4/ipAddress/0/publicIpAddress"),
            public_hostname: String::new(),
            availability_zone: stated("/compute/zone"),
            region: stated("/compute/location"),
        },
    }
}
