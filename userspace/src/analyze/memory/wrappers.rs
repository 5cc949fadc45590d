//! Finds the program's own wrappers of its allocator, such as `xmalloc`. Blocks from one wrapper are
//! told apart by the lines that have called it.

use hashbrown::{HashMap, HashSet};

use crate::analyze::program_line::program_line_beyond;
use crate::analyze::source_line::SourceLine;
use crate::profile::stack::Stack;
use crate::profile::{Id, Profile};

/// Wrappers call each other no deeper than this.
const MAX_LAYERS: usize = 6;

/// A wrapper's name has one of these in it. The last two are GROMACS's.
const WORDS: [&str; 4] = ["alloc", "memalign", "snew", "srenew"];

/// All functions of this class are LAMMPS's wrappers.
const CLASS: &str = "Memory::";

pub struct Wrappers<'a> {
    profile: &'a Profile,
    names: HashSet<&'a str>,
}

impl<'a> Wrappers<'a> {
    /// A function that allocates on several lines is no wrapper whatever its name, since each line has an
    /// array of its own.
    pub fn of(profile: &'a Profile) -> Self {
        let stacks: HashSet<_> =
            profile.memory.objects.iter().filter_map(|own| own.allocated_at).collect();
        let mut wrappers = Self { profile, names: HashSet::new() };
        for _ in 0..MAX_LAYERS {
            let mut lines = HashMap::<_, HashSet<_>>::new();
            for line in stacks.iter().map(|&stack| wrappers.allocating_line(Some(stack))) {
                if let Some(name) = line.function {
                    lines.entry(name).or_default().insert(line.key());
                }
            }
            let before = wrappers.names.len();
            let found = lines.into_iter().filter(|(name, lines)| is_wrapper(name, lines.len()));
            wrappers.names.extend(found.map(|(name, _)| name));
            if wrappers.names.len() == before {
                break;
            }
        }
        wrappers
    }

    pub fn allocating_line(&self, stack: Option<Id<Stack>>) -> SourceLine<'a> {
        let is_wrapper =
            |line: &SourceLine| line.function.is_some_and(|name| self.names.contains(name));
        program_line_beyond(self.profile, stack, is_wrapper).unwrap_or_default()
    }
}

fn is_wrapper(function: &str, lines: usize) -> bool {
    let path = function.split(['(', '<']).next().unwrap_or_default();
    let name = path.rsplit([':', ' ']).next().unwrap_or_default();
    let is_named = WORDS.iter().any(|word| name.to_lowercase().contains(word));
    path.strip_suffix(name).is_some_and(|scope| scope.ends_with(&format!("::{CLASS}")))
        || is_named && lines == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_is_known_by_its_own_name_and_one_line() {
        for name in [
            "xmalloc",
            "save_calloc(char const*, int)",
            "hypre_MAlloc",
            "void gmx_snew_impl<float>(int)",
        ] {
            assert!(is_wrapper(name, 1) && !is_wrapper(name, 2), "{name}");
        }
        assert!(is_wrapper("double** LAMMPS_NS::Memory::create<double>(double**&, int)", 2));
        for name in
            ["main", "Allocator::solve(int)", "solve(std::allocator<int>)", "SharedMemory::open()"]
        {
            assert!(!is_wrapper(name, 1), "{name}");
        }
    }
}
