//! The hash that stored names and ids are made with.

/// 64-bit FNV-1a. Names are stored, so this can never change, which rules out the standard library's hashers.
pub fn digest(text: &str) -> String {
    format!("{:016x}", hash(text))
}

/// FNV-1a. Stored names and ids depend on it, so it never changes.
pub(crate) fn hash(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
