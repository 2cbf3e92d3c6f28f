//! The host of EC2 or Auto Scaling in a region.

/// The beginning of a partition's regions, its domain, and its dual-stack domain.
const PARTITIONS: [(&str, &str, &str); 7] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("", "amazonaws.com", "api.aws"),
];

/// The URL of a service in a region, for when no setting names another.
pub fn public_endpoint(service: &str, region: &str, wants_fips: bool, is_dual_stack: bool) -> String {
    let partition = PARTITIONS.iter().find(|(prefix, ..)| region.starts_with(prefix));
    let domain = partition.map_or("", |(_, plain, dual)| if is_dual_stack { dual } else { plain });
    // GovCloud's ordinary endpoints are its FIPS ones.
    let fips = if wants_fips && (is_dual_stack || !region.starts_with("us-gov-")) { "-fips" } else { "" };
    format!("https://{service}{fips}.{region}.{domain}")
}
