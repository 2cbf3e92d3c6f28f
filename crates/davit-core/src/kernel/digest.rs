//! The hash that stored names and ids are made with.

/// The text's hash as 16 hexadecimal digits, for use in a stored name.
pub fn digest(text: &str) -> String {
    format!("{:016x}", hash(text))
}

/// 64-bit FNV-1a. Stored names and ids depend on it, so it can never change, which rules out the standard library's
/// hashers.
pub(crate) fn hash(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
