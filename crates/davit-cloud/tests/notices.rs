//! `notices/expected.tsv` has the right reading of each sample beside it.

use davit_cloud::read_message;
use davit_core::model::{Cause, Reading};
use jiff::Timestamp;

const SENT: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn sample(file: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/notices/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn queue_rows() -> Vec<Vec<String>> {
    let table = sample("expected.tsv");
    let rows = table.lines().map(|line| line.split('\t').map(str::to_owned).collect::<Vec<_>>());
    rows.filter(|row| row[1] == "queue").collect()
}

#[test]
fn every_sample_is_read_as_the_table_says() {
    let mut notices = 0;
    for row in queue_rows() {
        let [file, _, kind, instance, _, deadline, action, ..] = &row[..] else { panic!("{row:?}") };
        let cause = match (kind.as_str(), action.as_str()) {
            ("spot" | "capacity-reservation", "drain") => Some(Cause::SpotInterruption),
            ("rebalance", "advise") => Some(Cause::Rebalance),
            ("state-change", "gone") => Some(Cause::InstanceStopped),
            _ => None,
        };
        match (read_message(&sample(file), SENT), cause) {
            (Reading::Notice(notice), Some(cause)) => {
                assert_eq!(
                    (&*notice.instance, notice.cause, notice.deadline),
                    (&**instance, cause, deadline.parse().ok()),
                    "{file}"
                );
                notices += 1;
            }
            (Reading::Ignored(_) | Reading::Foreign(_), None) => {}
            (reading, _) => panic!("{file}: {reading:?}"),
        }
    }
    assert_eq!(notices, 12);
}

#[test]
fn a_notice_reads_the_same_however_it_was_saved_or_typed() {
    let clean = sample("spot-terminate.json");
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.to_uppercase(),
        clean.replace("\": \"", "\": \" "),
        clean.replace("2026-03-10T12:00:00Z", "2026-03-10 13:00:00+01:00"),
        clean.replace("2026-03-10T12:00:00Z", "Tue, 10 Mar 2026 12:00:00 GMT"),
    ] {
        assert_eq!(read_message(&variant, SENT), read_message(&clean, SENT), "{variant}");
    }
}

#[test]
fn a_notice_with_no_readable_time_counts_from_when_it_was_sent() {
    let body = sample("spot-terminate.json").replace("2026-03-10T12:00:00Z", "noon");
    let Reading::Notice(notice) = read_message(&body, SENT) else { panic!() };
    assert_eq!(notice.deadline, Some(Timestamp::constant(1_800_000_120, 0)));
}

#[test]
fn a_bad_message_is_malformed_for_a_stated_reason() {
    let spot = sample("spot-terminate.json");
    for (body, reason) in [
        (String::new(), "not JSON"),
        ("[".repeat(100_000), "not JSON"),
        (" ".repeat((1 << 20) + 1), "over the limit"),
        (spot.replace("\"i-0da71000000000001\"", "\"i-../nodes\""), "not an EC2 instance id"),
        (spot.replace("instance-id", "other"), "not an EC2 instance id"),
    ] {
        assert!(
            matches!(read_message(&body, SENT), Reading::Malformed(why) if why.contains(reason)),
            "{reason}"
        );
    }
}

#[test]
fn no_damage_to_a_sample_yields_an_invalid_record_name_or_an_unprintable_reason() {
    let mut rng = fastrand::Rng::with_seed(7);
    let samples: Vec<_> = queue_rows().iter().map(|row| sample(&row[0])).collect();
    for _ in 0..10_000 {
        let mut bytes = rng.choice(&samples).unwrap().clone().into_bytes();
        for _ in 0..rng.u8(1..4) {
            let index = rng.usize(..bytes.len());
            bytes[index] = rng.choice(*b"\"\\-9zZ/ \n\x1b\xff{").unwrap();
        }
        match read_message(&String::from_utf8_lossy(&bytes), SENT) {
            Reading::Notice(notice) => {
                let name = notice.record_name();
                assert!(
                    name.bytes()
                        .all(|byte| byte == b'-' || byte.is_ascii_lowercase() || byte.is_ascii_digit()),
                    "{name}"
                );
            }
            Reading::Ignored(why) | Reading::Foreign(why) | Reading::Malformed(why) => {
                assert!(!why.contains(char::is_control), "{why:?}")
            }
        }
    }
}
