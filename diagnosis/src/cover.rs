//! The fewest parts that meet every one of some sets.

use std::collections::{BTreeMap, BTreeSet};

use crate::ways::PartId;

/// Takes, for each bad path, the parts that may be at fault, and returns at most `most` groups of
/// parts. Some choice of one part from each group explains all the paths.
///
/// The answer is exact for one fault and for two. Beyond that the problem is hard, and the parts
/// that explain the most are taken until two faults are left.
pub fn smallest(mut sets: Vec<Vec<PartId>>, most: usize) -> Vec<Vec<PartId>> {
    sets.retain(|set| !set.is_empty());
    sets.iter_mut().for_each(|set| set.sort_unstable());
    sets.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    sets.dedup();
    let mut groups = Vec::new();
    while !sets.is_empty() && groups.len() < most {
        if let Some(last) = one_or_two(&sets) {
            groups.extend(last);
            break;
        }
        let best = commonest(&sets);
        let explained: Vec<_> = sets.extract_if(.., |set| set.contains(&best)).collect();
        groups.push(common(explained.iter()));
    }
    groups
}

fn one_or_two(sets: &[Vec<PartId>]) -> Option<Vec<Vec<PartId>>> {
    let on_all = common(sets.iter());
    if !on_all.is_empty() {
        return Some(vec![on_all]);
    }
    // One of the two is in the first set.
    let (mut firsts, mut seconds) = (Vec::new(), BTreeSet::new());
    for part in &sets[0] {
        let partners = common(sets.iter().filter(|set| !set.contains(part)));
        if !partners.is_empty() && !seconds.contains(part) {
            firsts.push(*part);
            seconds.extend(partners.into_iter().filter(|it| !firsts.contains(it)));
        }
    }
    (!firsts.is_empty()).then(|| vec![firsts, Vec::from_iter(seconds)])
}

fn common<'a>(mut sets: impl Iterator<Item = &'a Vec<PartId>>) -> Vec<PartId> {
    let mut common = sets.next().cloned().unwrap_or_default();
    for set in sets {
        common.retain(|part| set.contains(part));
        if common.is_empty() {
            break;
        }
    }
    common
}

fn commonest(sets: &[Vec<PartId>]) -> PartId {
    let mut counts = BTreeMap::<_, usize>::new();
    for &part in sets.iter().flatten() {
        *counts.entry(part).or_default() += 1;
    }
    let most = counts.into_iter().max_by_key(|&(_, count)| count);
    most.expect("no set is empty").0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_faults_are_not_mistaken_for_three() {
        // Part 9 is on the most paths, and would leave two more to be found.
        let sets = [[1, 9], [2, 9], [1, 3], [2, 4]].map(Vec::from);
        let more = [vec![1, 5, 9], vec![2, 6, 9]];
        assert_eq!(smallest([&sets[..], &more].concat(), 9), [[1], [2]]);
    }

    #[test]
    fn parts_that_explain_the_same_paths_form_a_group_among_many_faults() {
        let sets =
            (0..5).flat_map(|fault| [100, 200].map(|own| vec![fault, fault + 10, own + fault]));
        let mut groups = smallest(sets.collect(), 9);
        groups.sort();
        assert_eq!(groups, [[0, 10], [1, 11], [2, 12], [3, 13], [4, 14]]);
    }
}
