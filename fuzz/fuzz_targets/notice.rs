//! Any message body has a reading, and any notice can be stored and logged.

#![no_main]

use davit_cloud::read_message;
use davit_core::jobs::notices::Notice;
use davit_core::jobs::notices::Reading;
use jiff::Timestamp;
use libfuzzer_sys::fuzz_target;
use serde_json::json;

const SENT_AT: Timestamp = Timestamp::constant(1_798_804_800, 0);

fuzz_target!(|body: &str| {
    let reading = read_message(body, SENT_AT);
    match &reading {
        Reading::Notices(notices) => {
            assert!(!notices.is_empty());
            notices.iter().for_each(can_be_stored);
            // SNS does not wrap its own envelopes.
            if !body.to_ascii_lowercase().contains("message") && !body.contains("\\u") {
                let wrapped = json!({"Type": "Notification", "Message": body}).to_string();
                assert_eq!(read_message(&wrapped, SENT_AT), reading);
            }
        }
        Reading::Ignored(why) | Reading::Foreign(why) | Reading::Malformed(why) => {
            assert!(why.len() < 2_000 && !why.contains(char::is_control), "unfit for a log: {why:?}");
        }
    }
});

fn can_be_stored(notice: &Notice) {
    let name = notice.record_name();
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    assert!(name.len() <= 253 && name.chars().all(|letter| is_plain(letter) || letter == '-'), "{name}");
    assert!(name.starts_with(is_plain) && name.ends_with(is_plain), "{name}");
    assert!(notice.origin.kind.len() <= 64 && notice.origin.action.iter().all(|action| action.len() <= 64));
    let fits = |text: &String| text.chars().count() <= 256;
    assert!(notice.origin.id.iter().chain(&notice.origin.description).all(fits));
    for time in notice.deadline.into_iter().chain(notice.window_end).chain([notice.origin.time]) {
        // Kubernetes reads only RFC 3339, whose years have four digits and no sign.
        let text = time.to_string();
        assert!(text.find('-') == Some(4) && text.parse().ok() == Some(time), "{text}");
    }
}
