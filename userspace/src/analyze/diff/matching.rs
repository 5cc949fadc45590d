//! Pairs the rows of two profiles that stand for the same thing, even if the source has changed.

use std::collections::BTreeMap;

use hashbrown::HashMap;

/// Longer lists are paired by position alone: aligning takes the product of their lengths.
const MAX_ALIGNED: usize = 1 << 20;

/// What a row is recognised by in the other profile. Only `position` depends on line numbers or on
/// folders.
#[derive(Clone, Default)]
pub struct RowIdentity {
    /// Only rows of the same kind are paired. A kind is an MPI operation, an event or a kind of
    /// object.
    pub kind: String,
    /// These name the function that the row is in. The first is exact, and the second survives a
    /// renamed file or a new parameter.
    pub scopes: [String; 2],
    /// This holds the row's path, and its line followed by those of its callers. Where there is no
    /// line, an address stands in.
    pub position: (String, Vec<u64>),
    /// These figures tell the row from its neighbours, as long as they have not changed.
    pub fingerprint: Vec<Option<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    /// These are the indexes of the row before and of the row after.
    pub rows: [Option<usize>; 2],
    /// The row has neighbours of its kind and they have moved, so the pairing may be wrong.
    pub is_guess: bool,
}

type RowsBySide = [Vec<usize>; 2];

/// Pairs the rows of two sides. Every row is in one pair, which lacks a side if nothing matches the
/// row.
pub fn pair(sides: [&[RowIdentity]; 2]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut is_paired = sides.map(|side| vec![false; side.len()]);
    for strictness in 0..2 {
        let mut scopes = BTreeMap::<&str, BTreeMap<&str, RowsBySide>>::new();
        for (side, identities) in sides.into_iter().enumerate() {
            let mut rows: Vec<_> =
                (0..identities.len()).filter(|&row| !is_paired[side][row]).collect();
            rows.sort_by_key(|&row| &identities[row].position);
            for row in rows {
                let RowIdentity { kind, scopes: own, .. } = &identities[row];
                scopes.entry(&own[strictness]).or_default().entry(kind).or_default()[side]
                    .push(row);
            }
        }
        for kinds in scopes.values() {
            let scope = Scope::of(sides, kinds.values());
            for lists in kinds.values() {
                let has_moved = !scope.lines(lists, 0).eq(scope.lines(lists, 1));
                let is_guess = has_moved && lists.iter().any(|list| list.len() > 1);
                for rows in scope.align(lists) {
                    (is_paired[0][rows[0]], is_paired[1][rows[1]]) = (true, true);
                    pairs.push(Pair { rows: rows.map(Some), is_guess });
                }
            }
        }
    }
    for (side, is_paired) in is_paired.iter().enumerate() {
        pairs.extend((0..is_paired.len()).filter(|&row| !is_paired[row]).map(|row| Pair {
            rows: [0, 1].map(|own| (own == side).then_some(row)),
            is_guess: false,
        }));
    }
    pairs
}

/// The rows of one function, on both sides.
struct Scope<'a> {
    sides: [&'a [RowIdentity]; 2],
    /// This counts, for each distance in lines, the pairs of rows that lie so far apart.
    shifts: HashMap<u64, u64>,
}

impl<'a> Scope<'a> {
    fn of<'l>(sides: [&'a [RowIdentity]; 2], kinds: impl Iterator<Item = &'l RowsBySide>) -> Self {
        let mut scope = Self { sides, shifts: HashMap::new() };
        for [before, after] in kinds.filter(|lists| can_align(lists)) {
            for rows in before.iter().flat_map(|&old| after.iter().map(move |&new| [old, new])) {
                *scope.shifts.entry(scope.shift(rows)).or_default() += 1;
            }
        }
        scope
    }

    fn lines(&self, lists: &RowsBySide, side: usize) -> impl Iterator<Item = &Vec<u64>> {
        lists[side].iter().map(move |&row| &self.sides[side][row].position.1)
    }

    fn shift(&self, rows: [usize; 2]) -> u64 {
        let line = |side: usize| self.sides[side][rows[side]].position.1.first().copied();
        line(1).unwrap_or(0).wrapping_sub(line(0).unwrap_or(0))
    }

    /// Scores how alike two rows are. Equal figures weigh most, then a shift that other rows share,
    /// and then no shift at all.
    fn likeness(&self, rows: [usize; 2]) -> f32 {
        let [old, new] = [0, 1].map(|side| &self.sides[side][rows[side]].fingerprint);
        let equal = old.iter().zip(new).filter(|(old, new)| old.is_some() && old == new).count();
        let shift = self.shift(rows);
        let sharers = self.shifts.get(&shift).copied().unwrap_or(1) as f32;
        2.0 * equal as f32 + (2.0 - 1.0 / sharers) + if shift == 0 { 0.1 } else { 0.0 }
    }

    /// Returns the pairs with the highest total likeness, among those that keep the rows' order.
    fn align(&self, lists: &RowsBySide) -> Vec<[usize; 2]> {
        let [before, after] = lists;
        if !can_align(lists) {
            let at = |side: usize, row: usize| &self.sides[side][row].position.1;
            let mut new: HashMap<_, _> = after.iter().map(|&row| (at(1, row), row)).collect();
            return before.iter().filter_map(|&old| Some([old, new.remove(at(0, old))?])).collect();
        }
        // `best[i][j]` is the highest total likeness of `before[i..]` and `after[j..]`.
        let mut best = vec![vec![0f32; after.len() + 1]; before.len() + 1];
        for (i, &old) in before.iter().enumerate().rev() {
            for (j, &new) in after.iter().enumerate().rev() {
                let paired = best[i + 1][j + 1] + self.likeness([old, new]);
                best[i][j] = paired.max(best[i + 1][j]).max(best[i][j + 1]);
            }
        }
        let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
        while let Some((&old, &new)) = before.get(i).zip(after.get(j)) {
            if best[i + 1][j + 1] + self.likeness([old, new]) >= best[i][j] {
                pairs.push([old, new]);
                (i, j) = (i + 1, j + 1);
            } else if best[i + 1][j] >= best[i][j + 1] {
                i += 1;
            } else {
                j += 1;
            }
        }
        pairs
    }
}

fn can_align([before, after]: &RowsBySide) -> bool {
    before.len().saturating_mul(after.len()) <= MAX_ALIGNED
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pairs sites that are given as operation, line and calls, and returns the lines of each pair.
    fn lines(before: &[(&str, u64, u64)], after: &[(&str, u64, u64)]) -> Vec<[Option<u64>; 2]> {
        let identity = |&(op, line, calls): &(&str, u64, u64)| RowIdentity {
            kind: op.into(),
            position: (String::new(), vec![line]),
            fingerprint: vec![Some(calls.to_string())],
            ..RowIdentity::default()
        };
        let [old, new] = [before, after].map(|side| side.iter().map(identity).collect::<Vec<_>>());
        let line = |Pair { rows, .. }| [rows[0].map(|i| before[i].1), rows[1].map(|j| after[j].1)];
        let mut lines: Vec<_> = pair([&old, &new]).into_iter().map(line).collect();
        lines.sort();
        lines
    }

    #[test]
    fn a_site_that_moved_onto_its_neighbours_line_is_still_itself() {
        assert_eq!(
            lines(&[("Send", 10, 1), ("Send", 12, 1)], &[("Send", 12, 1), ("Send", 14, 1)]),
            [[Some(10), Some(12)], [Some(12), Some(14)]]
        );
    }

    #[test]
    fn counts_show_which_site_is_new() {
        assert_eq!(
            lines(
                &[("Send", 10, 3), ("Send", 11, 5)],
                &[("Send", 10, 7), ("Send", 11, 3), ("Send", 20, 5)]
            ),
            [[None, Some(10)], [Some(10), Some(11)], [Some(11), Some(20)]]
        );
    }

    #[test]
    fn other_operations_show_it_where_counts_are_equal() {
        assert_eq!(
            lines(
                &[("Send", 10, 1), ("Wait", 11, 1)],
                &[("Send", 10, 1), ("Send", 15, 1), ("Wait", 16, 1)]
            ),
            [[None, Some(10)], [Some(10), Some(15)], [Some(11), Some(16)]]
        );
    }
}
