//! Kubernetes' quantities, exact to the thousandth that a pod's resources are kept in.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, Sub},
    str::FromStr,
};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, Visitor},
};

use super::text::clean;

/// A mantissa of this size, times the largest binary suffix, still fits 128 bits.
const MANTISSA_MAX: i128 = 10_i128.pow(19);
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount of a resource. It is exact to a thousandth, never negative, and saturates at about 9 PB, which no node
/// has.
///
/// The syntax is Kubernetes':
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apimachinery/pkg/api/resource/quantity.go>
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity(i64);

impl Quantity {
    /// Nothing, which also stands for a request or a limit that is not set.
    pub const ZERO: Self = Self(0);

    /// The nearest quantity to this many thousandths.
    pub fn from_millis(millis: i128) -> Self {
        Self(i64::try_from(millis.max(0)).unwrap_or(i64::MAX))
    }

    /// The amount in thousandths, in a type that leaves room to multiply it.
    pub fn millis(self) -> i128 {
        self.0.into()
    }

    /// `None` for zero, which Kubernetes reads as no request or limit at all.
    pub fn if_set(self) -> Option<Self> {
        (self.0 > 0).then_some(self)
    }

    /// How many units it comes to, rounded up. `unit` is a millicore or a byte, in thousandths.
    pub fn in_units_of(self, unit: i128) -> u64 {
        ((self.millis() + unit - 1) / unit) as u64
    }

    /// Whether reading the text would round it.
    pub fn is_too_fine(text: &str) -> bool {
        parse(text.trim()).is_some_and(|(_, is_exact)| !is_exact)
    }

    /// The quantity as CPU is written, such as `250m` or `2`.
    pub fn decimal(self) -> String {
        print(self.0, 1000, &DECIMAL[2..])
    }

    /// The quantity as memory is written, such as `512Mi`.
    pub fn binary(self) -> String {
        if self.0 % 1000 == 0 { print(self.0 / 1000, 1024, &BINARY) } else { self.decimal() }
    }
}

/// Writes a count with the largest suffix that leaves an integer.
fn print(mut count: i64, base: i64, suffixes: &[&str]) -> String {
    if count == 0 {
        return "0".into();
    }
    let mut step = 0;
    while count % base == 0 && step + 1 < suffixes.len() {
        count /= base;
        step += 1;
    }
    format!("{count}{}", suffixes[step])
}

/// A suffix, as powers of ten and of 1024.
fn powers(suffix: &str) -> Option<(i64, u32)> {
    let decimal = DECIMAL.iter().position(|known| *known == suffix).map(|step| (step as i64 * 3 - 9, 0));
    let binary = || BINARY.iter().position(|known| *known == suffix).map(|step| (0, step as u32));
    let exponent = || suffix.strip_prefix(['e', 'E'])?.parse::<i64>().ok();
    decimal.or_else(binary).or_else(|| Some((exponent()?.clamp(i32::MIN.into(), i32::MAX.into()), 0)))
}

/// Reads a quantity, and says whether it is exact.
fn parse(text: &str) -> Option<(Quantity, bool)> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len());
    let (whole, fraction) = text[..end].split_once('.').unwrap_or((&text[..end], ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (tens, binary) = powers(text[end..].trim_start())?;
    let (mut mantissa, mut tens, mut has_more) = (0, tens + 3 - fraction.len() as i64, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0')) {
        if mantissa < MANTISSA_MAX {
            mantissa = mantissa * 10 + digit;
        } else {
            tens += 1;
            has_more |= digit > 0;
        }
    }
    let value = (mantissa + i128::from(has_more)) << (10 * binary);
    let scale = 10_i128.saturating_pow(u32::try_from(tens.unsigned_abs()).unwrap_or(u32::MAX));
    let is_exact = !has_more && (tens >= 0 || value % scale == 0);
    let millis =
        if tens >= 0 { value.saturating_mul(scale) } else { value / scale + i128::from(value % scale > 0) };
    Some((Quantity::from_millis(millis), is_exact))
}

impl FromStr for Quantity {
    type Err = String;

    /// Rounds up, as Kubernetes does. Letter case is not forgiven, since `m` and `M` are a billion apart.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        parse(text).map(|(quantity, _)| quantity).ok_or_else(|| {
            format!("{:?} is not a quantity from 0, such as 250m, 1.5, 512Mi or 1G", format!("{text:.40}"))
        })
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)
    }
}

struct TextOrNumber;

impl Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a quantity")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Quantity, E> {
        // Every quantity in an API object enters davit here.
        clean(text).parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_unit<E>(self) -> Result<Quantity, E> {
        Ok(Quantity::ZERO)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.decimal())
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// A difference stops at zero.
impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::from_millis(self.millis() - other.millis())
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(text: &str) -> i128 {
        text.parse::<Quantity>().unwrap().millis()
    }

    #[test]
    fn every_spelling_reads_by_value_and_rounds_up() {
        for (texts, expected) in [
            (&["1", "1000m", "1.", "+1", "1e0", "0.001k", " 1\r\n"][..], 1000),
            (&[".5", "500m", "5E-1", "500 m"], 500),
            (&["250Mi", "262144k", "262144000"], 262_144_000_000),
            (&["0.1Gi", "107374182400m"], 107_374_182_400),
            (&["1n", "1e-99999", "0.0001", "1.0000000000000000000000000001n"], 1),
            (&["1.0000000000000000000000000001"], 1001),
            (
                &["1E", "9Ei", "1e99999999999", "99999999999999999999999999Ei", &"1".repeat(200)],
                i64::MAX.into(),
            ),
            (&["0", "0e99999", "0.0Gi"], 0),
        ] {
            texts.iter().for_each(|text| assert_eq!(millis(text), expected, "{text}"));
        }
        assert_eq!(
            serde_json::from_str::<[Quantity; 2]>("[1, 0.25]").unwrap(),
            [Quantity(1000), Quantity(250)]
        );
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in ["", ".", "1K", "1ki", "1MB", "1e1.5", "-1", "1,5", "1.2.3", "Mi", "1é"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_printed_reads_back() {
        let printed = [587, 2000, 100_000_000_000_000].map(|millis| Quantity(millis).decimal());
        assert_eq!(printed, ["587m", "2", "100G"]);
        let printed = [262_144_000_000, 587_804_717_000, 100].map(|millis| Quantity(millis).binary());
        assert_eq!(printed, ["250Mi", "587804717", "100m"]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let quantity = Quantity(rng.i64(0..1 << 20) * [1, 1000, 1_024_000, 1 << 40][rng.usize(..4)]);
            assert_eq!([millis(&quantity.decimal()), millis(&quantity.binary())], [quantity.millis(); 2]);
            let noise: String = (0..rng.usize(..9))
                .map(|_| rng.choice("0199.eE-+mKi ".chars().collect::<Vec<_>>()).unwrap())
                .collect();
            assert!(
                noise.parse::<Quantity>().is_ok_and(|it| it.0 >= 0) || noise.trim().parse::<u64>().is_err()
            );
        }
    }
}
