//! The page's time axis. It folds long quiet stretches away, or two storms hours apart would be two thin lines.

use std::ops::Range;

use jiff::Timestamp;

/// With more folds than this, a phone's screen has no room for each stretch between them.
const FOLDS_MAX: usize = 4;
/// No pause of fewer seconds than this is folded.
const FOLDED_MIN: f64 = 300.0;
/// The width of a fold, in percent.
const FOLD_WIDTH: f64 = 4.0;
/// The lengths of time between ticks that read well, in seconds.
const STEPS: [i64; 18] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY];
const DAY: i64 = 86_400;
const TICKS_MAX: f64 = 7.0;

/// Maps times to places from 0 to 100. Every stretch that is not folded has the same scale.
pub struct Axis {
    /// The stretches that are drawn to scale, in Unix seconds and in order, each with the place where it begins.
    stretches: Vec<(Range<f64>, f64)>,
    /// How much of the width one second takes.
    scale: f64,
    /// The seconds between ticks.
    pub step: i64,
}

/// A stretch of time in which nothing began or ended.
pub struct Fold {
    pub places: Range<f64>,
    pub seconds: i64,
}

/// The shortest of the usual steps that cuts `length` seconds into no more than `most` parts.
pub fn step(length: f64, most: f64) -> i64 {
    let step = STEPS.into_iter().find(|step| length / *step as f64 <= most);
    step.unwrap_or((length / most / DAY as f64).ceil() as i64 * DAY)
}

fn unix(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

impl Axis {
    /// An axis that shows each of these moments to scale, or `None` if there are none.
    pub fn through(moments: impl IntoIterator<Item = Timestamp>) -> Option<Self> {
        let mut moments: Vec<_> = moments.into_iter().map(unix).collect();
        moments.sort_by(f64::total_cmp);
        let (first, last) = (*moments.first()?, *moments.last()?);
        let mut pauses: Vec<_> = moments.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let length = |range: &Range<f64>| range.end - range.start;
        pauses.sort_by(|a, b| length(b).total_cmp(&length(a)));
        pauses.truncate(FOLDS_MAX);
        // A pause is worth a fold only if it is longer than all that is left to show.
        let busy = |folded: &[Range<f64>]| last - first - folded.iter().map(length).sum::<f64>();
        while pauses.last().is_some_and(|shortest| length(shortest) < busy(&pauses).max(FOLDED_MIN)) {
            pauses.pop();
        }
        pauses.sort_by(|a, b| a.start.total_cmp(&b.start));

        let busy = busy(&pauses).max(10.0);
        let starts = [first].into_iter().chain(pauses.iter().map(|pause| pause.end));
        let ends = pauses.iter().map(|pause| pause.start).chain([last]);
        // Even a single moment gets room for its label.
        let padded = starts.zip(ends).map(|(start, end)| {
            let margin = ((busy * 0.25 - (end - start)) / 2.0).max(busy * 0.03);
            start - margin..end + margin
        });
        let padded: Vec<_> = padded.collect();
        let shown: f64 = padded.iter().map(length).sum();
        let scale = (100.0 - FOLD_WIDTH * pauses.len() as f64) / shown;
        let mut next = 0.0;
        let placed = padded.into_iter().map(|stretch| {
            let place = next;
            next += length(&stretch) * scale + FOLD_WIDTH;
            (stretch, place)
        });
        Some(Self { stretches: placed.collect(), scale, step: step(100.0 / scale, TICKS_MAX) })
    }

    /// Where a time is. One within a fold is at the fold's start.
    pub fn place(&self, time: Timestamp) -> f64 {
        let time = unix(time);
        let within = self.stretches.iter().rfind(|(stretch, _)| stretch.start <= time);
        within.map_or(0.0, |(stretch, place)| place + (time.min(stretch.end) - stretch.start) * self.scale)
    }

    /// The times to label, for each stretch between folds. Each stretch has at least one.
    pub fn ticks(&self) -> Vec<Vec<Timestamp>> {
        let ticks = |(stretch, _): &(Range<f64>, f64)| {
            let step = self.step as f64;
            let steps = (stretch.start / step).ceil() as i64..=(stretch.end / step).floor() as i64;
            let middle = steps.is_empty().then_some(stretch.start.midpoint(stretch.end) as i64);
            let seconds = steps.map(|count| count * self.step).chain(middle);
            seconds.filter_map(|second| Timestamp::from_second(second).ok()).collect()
        };
        self.stretches.iter().map(ticks).collect()
    }

    /// The folds, in order.
    pub fn folds(&self) -> impl Iterator<Item = Fold> {
        self.stretches.iter().zip(self.stretches.iter().skip(1)).map(|((earlier, _), (later, place))| Fold {
            places: place - FOLD_WIDTH..*place,
            seconds: (later.start - earlier.end) as i64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::fixtures::at;

    #[test]
    fn two_storms_hours_apart_each_get_much_of_the_width_at_one_scale() {
        let axis = Axis::through([0, 60, 20_000, 20_030].map(at)).unwrap();
        let width = |from, to| axis.place(at(to)) - axis.place(at(from));
        assert!(width(0, 60) > 50.0 && (width(0, 60) - 2.0 * width(20_000, 20_030)).abs() < 0.01);
        assert_eq!(axis.folds().count(), 1);
    }

    #[test]
    fn disruptions_that_are_spread_evenly_are_not_folded() {
        assert_eq!(Axis::through((0..24).map(|hour| at(hour * 3600))).unwrap().folds().count(), 0);
    }

    #[test]
    fn any_moments_keep_their_order_and_stay_on_the_axis() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut moments: Vec<_> =
                (0..rng.u8(1..12)).map(|_| at(rng.i64(0..1 << 34) >> rng.u8(0..34))).collect();
            moments.sort();
            let axis = Axis::through(moments.clone()).unwrap();
            let places: Vec<_> = moments.iter().map(|time| axis.place(*time)).collect();
            assert!(
                places.is_sorted() && places.iter().all(|place| (0.0..100.0).contains(place)),
                "{moments:?}"
            );
            assert!(axis.folds().all(|fold| fold.seconds > 0), "{moments:?}");
            assert!(axis.ticks().iter().all(|ticks| (1..=8).contains(&ticks.len())), "{moments:?}");
        }
    }
}
