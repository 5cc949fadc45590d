//! Callers and callees, by samples or by calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde_json::{Value, json};

use super::flame::Node;

const MAX_LINKS: usize = 20_000;

pub struct Link {
    pub caller: usize,
    pub callee: usize,
    pub weight: u64,
    pub exact: bool,
}

/// Weights each link by the samples whose stack has the caller directly above the callee. A pair
/// that recursion repeats counts once.
pub fn sampled(tree: &[Node]) -> Vec<Link> {
    let (mut children, mut pending) = (vec![Vec::new(); tree.len()], Vec::new());
    for (index, node) in tree.iter().enumerate() {
        node.parent.map_or(&mut pending, |parent| &mut children[parent]).push((index, true));
    }
    // Each pair has its samples, and how often it is on the path to the present node.
    let mut pairs = HashMap::<_, (u64, usize)>::new();
    while let Some((index, enters)) = pending.pop() {
        let node = tree[index];
        if let Some(parent) = node.parent {
            let (samples, open) = pairs.entry((tree[parent].function, node.function)).or_default();
            if *open == 0 {
                *samples = samples.saturating_add(node.samples);
            }
            *open = if enters { *open + 1 } else { *open - 1 };
        }
        if enters {
            pending.push((index, false));
            pending.append(&mut children[index]);
        }
    }
    let link = |((caller, callee), (weight, _))| Link { caller, callee, weight, exact: true };
    pairs.into_iter().map(link).collect()
}

/// Returns the links for the page. Each has a caller, a callee, a weight, whether that is exact,
/// and how many links it stands for.
///
/// `places` numbers the functions of the page. A function's links that are too light, or lead to no
/// such function, become one whose other end is null.
pub fn reduced(mut links: Vec<Link>, places: &[Option<usize>]) -> Value {
    links.sort_by_key(|link| (Reverse(link.weight), link.caller, link.callee));
    let (mut sums, mut whole) = (BTreeMap::new(), 0);
    for link in links {
        let mut add = |ends| {
            let (weight, exact, count) = sums.entry(ends).or_insert((0u64, true, 0u64));
            *weight = weight.saturating_add(link.weight);
            (*exact, *count) = (*exact && link.exact, *count + 1);
        };
        match (places[link.caller], places[link.callee]) {
            ends @ (Some(_), Some(_)) if whole < MAX_LINKS => {
                whole += 1;
                add(ends);
            }
            (caller, callee) => [(caller, None), (None, callee)].into_iter().for_each(add),
        }
    }
    sums.remove(&(None, None));
    let row =
        |((caller, callee), (weight, exact, count))| json!([caller, callee, weight, exact, count]);
    sums.into_iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recursion_counts_once_and_absent_functions_are_summed() {
        // Function 0 calls function 1, which recurses two levels deep and calls functions 2 and 3.
        let tree = [(0, 0, 10), (0, 1, 9), (1, 1, 7), (2, 1, 4), (3, 2, 1), (1, 3, 2)];
        let tree = tree.map(|(parent, function, samples)| Node {
            parent: (function > 0).then_some(parent),
            function,
            samples,
        });
        assert_eq!(
            reduced(sampled(&tree), &[Some(0), Some(1), None, None]),
            json!([[0, 1, 9, true, 1], [1, null, 3, true, 2], [1, 1, 7, true, 1]])
        );
    }
}
