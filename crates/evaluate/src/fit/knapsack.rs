//! The multiple-choice knapsack: one alternative for each item, with the least cost that fits.

/// Sizes are counted in this many steps.
const CAPACITIES: usize = 4096;
/// The steps reach this far past the spare bytes, since an item's size is only an estimate.
const REACH: f64 = 1.25;

pub(super) struct Alternative<T> {
    pub choice: T,
    pub bytes: u64,
    pub cost: f64,
}

/// The solution for every capacity at once.
pub(super) struct Knapsack<T> {
    items: Vec<Item<T>>,
}

struct Item<T> {
    /// Each choice, and the steps that it takes beyond the smallest.
    alternatives: Vec<(T, usize)>,
    /// For each capacity that this item and the earlier ones share, the index of its best choice.
    picks: Vec<u8>,
}

impl<T: Copy> Knapsack<T> {
    /// `spare` is what may be spent beyond each item's smallest alternative.
    pub(super) fn new(items: Vec<Vec<Alternative<T>>>, spare: u64) -> Self {
        let (step, mut least) = ((REACH * spare as f64 / CAPACITIES as f64).max(1.0), vec![0.0; CAPACITIES]);
        let add = |alternatives: Vec<Alternative<T>>| {
            let smallest = alternatives.iter().map(|each| each.bytes).min().unwrap_or(0);
            let steps =
                Vec::from_iter(alternatives.iter().map(|each| ((each.bytes - smallest) as f64 / step).ceil() as usize));
            let best_at = |capacity: usize| {
                let totals = alternatives.iter().zip(&steps).zip(0..).filter(|((_, steps), _)| **steps <= capacity);
                let totals = totals.map(|((each, steps), index)| (least[capacity - steps] + each.cost, index));
                totals.min_by(|a: &(f64, u8), b| a.0.total_cmp(&b.0)).expect("the smallest takes no step")
            };
            let picks;
            (least, picks) = (0..CAPACITIES).map(best_at).unzip();
            Item { alternatives: alternatives.iter().map(|each| each.choice).zip(steps).collect(), picks }
        };
        Self { items: items.into_iter().map(add).collect() }
    }

    pub(super) fn capacities(&self) -> usize {
        CAPACITIES
    }

    /// Each item's choice, from the last to the first.
    pub(super) fn best(&self, mut capacity: usize) -> Vec<T> {
        let pick = |Item { alternatives, picks }: &Item<T>| {
            let (choice, steps) = alternatives[usize::from(picks[capacity])];
            capacity -= steps;
            choice
        };
        self.items.iter().rev().map(pick).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_trying_every_combination_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let table: [[(u64, u32); 3]; 5] =
                [[(); 3]; 5].map(|item| item.map(|()| (random.u64(1..40), random.u32(0..1000))));
            let alternative = |choice: (u64, u32)| Alternative { choice, bytes: choice.0, cost: choice.1.into() };
            let knapsack = Knapsack::new(table.map(|item| item.map(alternative).into()).into(), 200);
            let total =
                |choices: Vec<(u64, u32)>| choices.iter().fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
            let all = (0..243).map(|code: usize| {
                total((0..5).map(|item| table[item][code / 3_usize.pow(item as u32) % 3]).collect())
            });
            let limit = all.clone().min().unwrap().0 + 30;
            let (bytes, cost) = total(knapsack.best(30));
            assert!(bytes <= limit);
            assert_eq!(Some(cost), all.filter(|(bytes, _)| *bytes <= limit).map(|(_, cost)| cost).min());
        }
    }
}
